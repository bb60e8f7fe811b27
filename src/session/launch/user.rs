//! The user who ran sudo, as whom the command runs.

use std::env;
use std::process::{Command, Stdio};

use anyhow::Context;
use nix::unistd::{Gid, Uid};

use crate::sys::spawn::Credentials;

pub struct InvokingUser {
    pub credentials: Credentials,
    name: String,
    home: String,
    shell: Option<String>,
}

impl InvokingUser {
    /// `None` when there is nobody else to become.
    pub fn find() -> anyhow::Result<Option<InvokingUser>> {
        if !Uid::current().is_root() {
            return Ok(None);
        }
        let Some(uid) = id_from("SUDO_UID")?.filter(|&uid| uid != 0) else { return Ok(None) };
        let entry = ask("getent", &["passwd", &uid.to_string()]).unwrap_or_default();
        let column = |index| entry.trim_end().split(':').nth(index).filter(|text| !text.is_empty()).map(str::to_owned);

        let name = column(0).or_else(|| env::var("SUDO_USER").ok()).unwrap_or_else(|| uid.to_string());
        let gid = id_from("SUDO_GID")?.or_else(|| column(3)?.parse().ok()).unwrap_or(uid);
        let groups = column(0).and_then(|name| ask("id", &["-G", "--", &name])).unwrap_or_else(|| gid.to_string());
        let groups = groups.split_whitespace().filter_map(|group| group.parse().ok()).map(Gid::from_raw).collect();
        Ok(Some(InvokingUser {
            credentials: Credentials { uid: Uid::from_raw(uid), gid: Gid::from_raw(gid), groups },
            name,
            home: column(5).or_else(|| env::var("SUDO_HOME").ok()).unwrap_or_else(|| "/".into()),
            shell: column(6),
        }))
    }

    /// Undoes what sudo put in the environment. What it took out cannot be known.
    pub fn set_environment(&self, command: &mut Command) {
        command.env("HOME", &self.home).env("USER", &self.name).env("LOGNAME", &self.name);
        command.envs(self.shell.iter().map(|shell| ("SHELL", shell)));
        for name in ["SUDO_UID", "SUDO_GID", "SUDO_USER", "SUDO_HOME", "SUDO_COMMAND", "SUDO_TTY", "MAIL"] {
            command.env_remove(name);
        }
    }
}

/// A value that makes no sense is an error: running the command as root instead would be a bad surprise.
fn id_from(variable: &str) -> anyhow::Result<Option<u32>> {
    let Some(value) = env::var_os(variable).filter(|value| !value.is_empty()) else { return Ok(None) };
    let id = value.to_str().and_then(|text| text.parse().ok());
    id.map(Some).with_context(|| format!("{variable} is {value:?}, which is not a number\nfix: correct or unset it"))
}

/// Asks the host's own tools, since a static binary cannot load the modules that reach LDAP and the like.
fn ask(tool: &str, arguments: &[&str]) -> Option<String> {
    let mut command = Command::new(tool);
    command.args(arguments).env_clear().env("PATH", "/usr/bin:/bin").stdin(Stdio::piped());
    let output = command.output().ok().filter(|output| output.status.success())?;
    String::from_utf8(output.stdout).ok()
}
