//! Signs that a process runs .NET, and what it runs, without asking it.

/// Whether only a .NET runtime would map this file.
pub fn looks_like_dotnet_mapping(path: &str) -> bool {
    let path = path.strip_suffix(" (deleted)").unwrap_or(path);
    matches!(file_name(path), "libcoreclr.so" | "memfd:doublemapper")
}

/// Whether a runtime gives its own threads this name. Single-file and NativeAOT apps map no runtime library.
pub fn looks_like_dotnet_thread(name: &str) -> bool {
    name.starts_with(".NET ")
}

/// Gives `App` for `dotnet [exec] [options] App.dll`.
pub fn entry_assembly_from_command_line(words: &[String]) -> Option<String> {
    let (host, arguments) = words.split_first()?;
    if file_name(host) != "dotnet" {
        return None;
    }
    let mut arguments = arguments.iter().skip_while(|word| *word == "exec");
    loop {
        match arguments.next()?.as_str() {
            "-d" | "--diagnostics" => {}
            // Each of the host's other options takes a value.
            option if option.starts_with('-') => drop(arguments.next()),
            path => {
                let (stem, extension) = file_name(path).rsplit_once('.')?;
                return ["dll", "exe"].iter().any(|it| it.eq_ignore_ascii_case(extension)).then(|| stem.to_owned());
            }
        }
    }
}

/// The version in the path of a shared framework's runtime library.
pub fn version_from_mapping(path: &str) -> Option<&str> {
    let (version, file) = path.rsplit_once("/Microsoft.NETCore.App/")?.1.split_once('/')?;
    looks_like_dotnet_mapping(file).then_some(version)
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_entry_assembly_is_the_hosts_first_operand() {
        for (line, expected) in [
            ("/usr/bin/dotnet /app/Shop.Api.dll other.dll", Some("Shop.Api")),
            ("dotnet exec --depsfile x.dll --roll-forward Major App.DLL", Some("App")),
            ("dotnet build App.dll", None),
            ("dotnet --info", None),
            ("cp App.dll", None),
        ] {
            let words: Vec<_> = line.split(' ').map(str::to_owned).collect();
            assert_eq!(entry_assembly_from_command_line(&words).as_deref(), expected, "{line}");
        }
    }

    #[test]
    fn a_runtime_is_known_by_its_mappings_even_when_deleted() {
        let library = "/usr/share/dotnet/shared/Microsoft.NETCore.App/8.0.15/libcoreclr.so (deleted)";
        assert!(looks_like_dotnet_mapping(library) && looks_like_dotnet_mapping("/memfd:doublemapper (deleted)"));
        assert!(!looks_like_dotnet_mapping("/app/libcoreclr.so.txt"));
        assert_eq!(version_from_mapping(library), Some("8.0.15"));
        assert_eq!(version_from_mapping("/app/libcoreclr.so"), None);
    }
}
