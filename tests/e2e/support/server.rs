//! Servers for the tests, on a loopback network of their own.

use std::fs;
use std::net::TcpStream;
use std::process::Command;

use nix::sched::{CloneFlags, unshare};

use super::{Process, cmd, project_path, sh, wait_until};

/// Gives this thread, and all that it starts from now on, a network that has only loopback.
pub fn own_network() {
    unshare(CloneFlags::CLONE_NEWNET).unwrap();
    sh("busybox ip link set lo up");
}

pub fn wait_for_port(port: u16) {
    wait_until("the server listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
}

/// `tests/workloads/web_server.py`, in a new folder. It logs each request.
pub struct WebServer {
    pub process: Process,
    pub url: String,
    folder: String,
}

impl WebServer {
    pub fn start(folder: &str) -> WebServer {
        WebServer::launch(folder, "http", &mut WebServer::command(folder))
    }

    /// Speaks HTTPS, with a certificate from the authority in `ca.pem`.
    pub fn with_tls(folder: &str) -> WebServer {
        let key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
        sh(&format!(
            "openssl req -x509 {key} -subj /CN=authority -keyout ca.key -out ca.pem
            openssl req -x509 {key} -subj /CN=server -keyout server.key -out server.pem -CA ca.pem -CAkey ca.key \
                -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
        ));
        WebServer::launch(folder, "https", WebServer::command(folder).args(["server.pem", "server.key"]))
    }

    /// Has it answer every request with a status, or `hang`. Empty brings it back.
    pub fn answer(&self, status: &str) {
        fs::write(format!("{}/answer", self.folder), status).unwrap();
    }

    fn command(folder: &str) -> Command {
        fs::create_dir_all(folder).unwrap();
        cmd!["python3", project_path("tests/workloads/web_server.py"), folder]
    }

    fn launch(folder: &str, scheme: &str, command: &mut Command) -> WebServer {
        let mut process = Process::spawn(command);
        let url = format!("{scheme}://127.0.0.1:{}", process.wait_for("ready"));
        WebServer { process, url, folder: folder.to_owned() }
    }
}
