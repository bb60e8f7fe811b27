//! Command lines of dotnet-trace, dotnet-counters and dotnet-stack. Each either becomes ours, or is refused with the
//! line to type instead.

use std::ffi::OsString;

/// Options that we lack, and what does their job.
const LACKING: [(&str, &str); 6] = [
    ("--diagnostic-port", "ucollect finds a runtime's socket itself: pass -p PID, or -- COMMAND to see it start"),
    ("--dport", "ucollect finds a runtime's socket itself: pass -p PID, or -- COMMAND to see it start"),
    ("--dsrouter", "ucollect records this host only: for a phone or an emulator, use `dotnet-trace collect`"),
    ("--stopping-event-provider-name", STOP_AT_EVENT),
    ("--stopping-event-event-name", STOP_AT_EVENT),
    ("--stopping-event-payload-filter", STOP_AT_EVENT),
];
const STOP_AT_EVENT: &str = "stop at a condition instead, as in `--when 'gc-pause>200ms' --max-captures 1`";
const OPTIONS_WITH_WORDS: [&str; 4] = ["--transport", "--sampler", "--rundown", "--format"];

/// Returns our own command line for `typed`, or an error with its fix. What follows `--` is left alone.
pub fn translate(typed: Vec<OsString>) -> Result<Vec<OsString>, String> {
    let mut typed = typed.into_iter().peekable();
    let program = typed.next();
    let mut words = Vec::new();
    while let Some(word) = typed.next_if(|word| word != "--") {
        words.push(with_equals_sign(word));
    }
    if words.iter().any(|word| word == "--probe") {
        return Ok(program.into_iter().chain(["check".into()]).collect());
    }
    translate_subcommand(&mut words)?;
    let words = translate_options(words)?;
    Ok(program.into_iter().chain(words).chain(typed).collect())
}

/// .NET tools also take `--name:value`.
fn with_equals_sign(word: OsString) -> OsString {
    let is_option = |name: &str| name.starts_with("--") && !name.contains('=') || ["-p", "-n", "-o"].contains(&name);
    match word.to_str().and_then(|word| word.split_once(':')) {
        Some((name, value)) if is_option(name) => format!("{name}={value}").into(),
        _ => word,
    }
}

fn translate_subcommand(words: &mut Vec<OsString>) -> Result<(), String> {
    let rest = words.iter().skip(1).map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ");
    match words.first().and_then(|word| word.to_str()) {
        Some("collect" | "collect-linux" | "record") => drop(words.remove(0)),
        Some("monitor") => words[0] = "counters".into(),
        Some("list") => {
            return Err("there is no list of counters\nfix: see them with `ucollect counters -p PID`".into());
        }
        Some("symbolicate") => {
            return Err("text stacks are not named afterwards\nfix: record with --inlines for source lines".into());
        }
        Some("report") if is_of_live_process(&words[1..]) => {
            let target: Vec<&str> = rest.split(' ').take_while(|&word| word != "--duration").collect();
            let target = target.join(" ");
            return Err(format!("report reads a trace, and none was given\nfix: type `ucollect stacks {target}`"));
        }
        Some("report") if words.iter().skip(2).any(|word| word == "topN") => translate_top(words),
        _ => {}
    }
    Ok(())
}

/// Whether these are the options of `dotnet-stack report`.
fn is_of_live_process(words: &[OsString]) -> bool {
    let is_known = |name: &OsString| ["-p", "--process-id", "-n", "--name", "--duration"].iter().any(|it| name == it);
    !words.is_empty() && words.chunks(2).all(|pair| pair.len() == 2 && is_known(&pair[0]))
}

/// `dotnet-trace report FILE topN` is the `cpu` view, which has both inclusive and exclusive rows.
fn translate_top(words: &mut Vec<OsString>) {
    words.retain(|word| word != "--inclusive");
    for word in words {
        match word.to_str() {
            Some("topN") => *word = "cpu".into(),
            Some("-n" | "--number") => *word = "--top".into(),
            Some("-v" | "--verbose") => *word = "--raw".into(),
            _ => {}
        }
    }
}

fn translate_options(typed: Vec<OsString>) -> Result<Vec<OsString>, String> {
    let is_counters = typed.first().is_some_and(|word| word == "counters");
    let mut typed = typed.into_iter().peekable();
    let mut words: Vec<OsString> = Vec::new();
    while let Some(word) = typed.next() {
        let text = word.to_string_lossy().into_owned();
        let (name, joined) = text.split_once('=').map_or((text.as_str(), None), |(name, value)| (name, Some(value)));
        if let Some((_, fix)) = LACKING.iter().find(|(lacking, _)| *lacking == name) {
            return Err(format!("there is no {name}\nfix: {fix}"));
        }
        let mut value = || {
            let mut next = || typed.next_if(|next| !next.as_encoded_bytes().starts_with(b"-"));
            let value = joined.map(String::from).or_else(|| Some(next()?.to_string_lossy().into_owned()));
            value.map(|value| value.trim().to_lowercase())
        };
        match name {
            "-?" => words.push("--help".into()),
            // A command always shares the terminal.
            "--show-child-io" => drop(value()),
            "--resume-runtime" if value().as_deref() == Some("false") => {
                return Err("a runtime is always resumed once it is attached\nfix: leave out --resume-runtime".into());
            }
            "--resume-runtime" => {}
            "--buffersize" => words.push(format!("--runtime-buffer={}MiB", value().unwrap_or_default()).into()),
            "--refresh-interval" if !is_counters => {
                words.push(format!("--counter-interval={}s", value().unwrap_or_default()).into());
            }
            "--maxHistograms" | "--maxTimeSeries" if !is_counters => {
                return Err(format!("there is no {name}\nfix: leave it out, and dotnet-counters' default is used"));
            }
            _ if OPTIONS_WITH_WORDS.contains(&name) => match value() {
                Some(value) if name == "--format" && !is_counters => words.extend(format_option(&value)?),
                Some(value) => words.extend([name.into(), value.into()]),
                None if name == "--rundown" => words.extend([name.into(), "true".into()]),
                None => words.push(word),
            },
            _ => words.push(word),
        }
    }
    Ok(words)
}

fn format_option(format: &str) -> Result<[OsString; 2], String> {
    let fix = match format {
        "chromium" => "pass --format speedscope, or --format html for a page that any browser opens",
        "csv" | "json" => "record without --format, and then type `ucollect report FILE counters --json`",
        _ => return Ok(["--format".into(), format.into()]),
    };
    Err(format!("there is no {format} format\nfix: {fix}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn translated(line: &str) -> Result<String, String> {
        let words = translate(format!("ucollect {line}").split(' ').map(OsString::from).collect())?;
        Ok(words[1..].join(" ".as_ref()).into_string().unwrap())
    }

    #[test]
    fn lines_of_the_dotnet_tools_become_ours() {
        let lines = [
            ("collect -p:7 --format Speedscope --rundown", "-p=7 --format speedscope --rundown true"),
            ("collect --show-child-io --resume-runtime:true -- app --dport a:b", "-- app --dport a:b"),
            ("collect -p 7 --buffersize 64 --rundown:False", "-p 7 --runtime-buffer=64MiB --rundown false"),
            ("collect -p 7 --providers=A:0x1:4 --refresh-interval 2", "-p 7 --providers=A:0x1:4 --counter-interval=2s"),
            ("collect-linux --probe -o stdout", "check"),
            ("monitor -p 7 --refresh-interval 2", "counters -p 7 --refresh-interval 2"),
            ("report t.nettrace topN -n 9 --inclusive", "report t.nettrace cpu --top 9"),
            ("report -p 7 t.nettrace", "report -p 7 t.nettrace"),
            ("convert -?", "convert --help"),
        ];
        for (typed, ours) in lines {
            assert_eq!(translated(typed).as_deref(), Ok(ours));
        }
    }

    #[test]
    fn the_others_are_refused_with_what_to_type() {
        let lines = [
            ("report -p 7 --duration 00:00:01", "`ucollect stacks -p 7`"),
            ("collect --dport /tmp/port", "-p PID"),
            ("collect -p 7 --format Chromium", "--format speedscope"),
            ("collect -p 7 --counters A --format csv", "counters --json"),
            ("collect -p 7 --stopping-event-provider-name=A", "--when"),
            ("collect --resume-runtime:false -- app", "leave out"),
        ];
        for (typed, fix) in lines {
            assert!(translated(typed).unwrap_err().contains(fix), "{typed}");
        }
    }
}
