//! The labels that tell a back end whose profile it has.

use crate::model::Pid;
use crate::stacks::ProcessFacts;

/// A process, as a fleet knows it. A text is empty where it is unknown.
#[derive(Debug, Default, Clone)]
pub struct Identity {
    pub pid: Pid,
    pub name: String,
    /// `OTEL_SERVICE_NAME` in its environment.
    pub declared_service: String,
    pub entry_assembly: String,
    pub cgroup: String,
    pub container: String,
    /// `HOSTNAME` in its environment.
    pub own_host_name: String,
}

impl Identity {
    pub fn of(process: &ProcessFacts) -> Identity {
        Identity {
            pid: process.pid,
            name: process.name.clone(),
            declared_service: process.service_name.clone(),
            entry_assembly: process.entry_assembly.clone(),
            cgroup: process.cgroup.clone(),
            container: process.container.clone(),
            own_host_name: process.host_name.clone(),
        }
    }

    /// What the process calls itself, or else the most telling name that it has.
    pub fn service(&self) -> &str {
        let names = [&self.declared_service, &self.entry_assembly, self.systemd_unit(), &self.name];
        names.into_iter().find(|name| !name.is_empty()).unwrap_or("unknown_service")
    }

    /// The kubelet names a pod's cgroup after its UID, with `_` for `-` under systemd.
    pub fn pod_uid(&self) -> Option<String> {
        const UID_LENGTH: usize = 36;
        let mut names = self.cgroup.split('/').map(|name| name.strip_suffix(".slice").unwrap_or(name));
        names.find_map(|name| {
            let (_, uid) = name.rsplit_once("pod")?;
            let uid = uid.replace('_', "-");
            let is_uid = uid.len() == UID_LENGTH && uid.chars().all(|c| c == '-' || c.is_ascii_hexdigit());
            is_uid.then_some(uid)
        })
    }

    /// Kubernetes gives a pod its name as its host name.
    pub fn pod_name(&self) -> &str {
        if self.pod_uid().is_some() { &self.own_host_name } else { "" }
    }

    /// Only the innermost cgroup counts: one further out is the user's manager or a container engine.
    fn systemd_unit(&self) -> &str {
        let innermost = self.cgroup.rsplit('/').next().unwrap_or_default();
        innermost.strip_suffix(".service").unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn in_cgroup(cgroup: &str) -> Identity {
        Identity {
            name: "dotnet".into(),
            cgroup: cgroup.into(),
            own_host_name: "shop-7d9".into(),
            ..Identity::default()
        }
    }

    #[test]
    fn a_service_has_the_first_name_that_is_known() {
        let mut process = in_cgroup("/user.slice/user@1000.service/app.slice/tmux.scope");
        assert_eq!(process.service(), "dotnet");
        process.cgroup = "/system.slice/shop.service".into();
        assert_eq!(process.service(), "shop");
        process.entry_assembly = "Shop.Api".into();
        assert_eq!(process.service(), "Shop.Api");
        process.declared_service = "checkout".into();
        assert_eq!(process.service(), "checkout");
    }

    #[test]
    fn a_pod_is_found_under_either_cgroup_driver() {
        let uid = "0f1e2d3c-4b5a-6978-8796-a5b4c3d2e1f0";
        let plain = format!("/kubepods/burstable/pod{uid}/3f9c1a7be2d0");
        let systemd = format!("/kubepods.slice/kubepods-pod{}.slice/cri-containerd-3f9c.scope", uid.replace('-', "_"));
        for cgroup in [plain, systemd] {
            assert_eq!(in_cgroup(&cgroup).pod_uid().as_deref(), Some(uid));
            assert_eq!(in_cgroup(&cgroup).pod_name(), "shop-7d9");
        }
        let podman = in_cgroup("/machine.slice/libpod-3f9c1a7be2d0.scope");
        assert_eq!((podman.pod_uid(), podman.pod_name()), (None, ""));
    }
}
