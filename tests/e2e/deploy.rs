//! The unit, the image and the manifests.
