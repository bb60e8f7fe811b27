//! Notes about symbol servers.

use serde::{Deserialize, Serialize};

/// Why a debug file could not be fetched.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize, thiserror::Error)]
pub enum FetchProblem {
    #[error("the symbol server {server} is not asked again ({cause}); check its URL, HTTPS_PROXY and SSL_CERT_FILE")]
    Unreachable { server: String, cause: String },
    #[error("{server} sent a file that is not the debug file of build {build_id}, so it is not used")]
    WrongFile { server: String, build_id: String },
    #[error("{server} has a debug file of over {limit_gib} GiB; fetch it yourself, and pass --symbols")]
    TooLarge { server: String, limit_gib: u64 },
    #[error("cannot keep a debug file in {path} ({cause}); set XDG_CACHE_HOME to a writable folder")]
    CannotCache { path: String, cause: String },
}
