//! The closing summary of a recording.

use super::terminal::Terminal;
use crate::model::{Loss, StackEnd, describe_size, grouped, plural, printable};
use crate::network::DeliveryTotals;
use crate::output::Counts;
use crate::session::{EndReason, Summary};

/// Each is a label and a text.
type Rows = Vec<(&'static str, String)>;

pub fn summary_lines(summary: &Summary, terminal: &Terminal) -> Vec<String> {
    let mut rows = Rows::new();
    match summary.end {
        EndReason::MaxSize => rows.push(("stopped", "at --max-size; raise it, or add --rotate".into())),
        EndReason::MaxCaptures => rows.push(("stopped", "at --max-captures".into())),
        EndReason::TargetsExited if !terminal.has_command => {
            rows.push(("stopped", "as every target has exited".into()))
        }
        _ => {}
    }
    if summary.written.is_some() || !summary.pushed.is_empty() {
        add_counts(&mut rows, &summary.totals.counts, terminal.takes_samples);
    }
    rows.extend(summary.pushed.iter().map(|(server, totals)| ("pushed", describe_push(server, totals))));
    add_process_rows(&mut rows, summary);
    let notes = summary.totals.notes.iter().map(ToString::to_string).filter(|note| !terminal.warned.contains(note));
    for note in notes {
        rows.extend(note.lines().map(|line| ("note", line.to_owned())));
    }
    if summary.totals.notes_left_out > 0 {
        rows.push(("note", format!("and {} more", grouped(summary.totals.notes_left_out))));
    }
    let mut lines = vec![heading(summary)];
    lines.extend(rows.iter().map(|(label, text)| format!("  {label:<8} {text}")));
    if let Some(written) = summary.written.as_ref().filter(|written| written.bytes > 0 && written.path.exists()) {
        lines.push(format!("Next: ucollect report {}", crate::cli::trace_file::quoted(&written.path)));
    }
    lines.iter().map(|line| printable(line).into_owned()).collect()
}

fn heading(summary: &Summary) -> String {
    let recorded =
        format!("Recorded {:.1} s on {}", summary.length.as_secs_f64(), plural(summary.cpus as u64, "CPU", "CPUs"));
    let files = summary.totals.files;
    let of_files = if files > 1 { format!(", the last of {files} files") } else { String::new() };
    match &summary.written {
        Some(written) => {
            format!("{recorded} to {} ({}{of_files})", written.path.display(), describe_size(written.bytes))
        }
        None if summary.pushed.is_empty() => format!("{recorded}, and kept nothing, as no condition was met"),
        None => recorded,
    }
}

fn add_counts(rows: &mut Rows, counts: &Counts, takes_samples: bool) {
    let lost = |is_of_kind: fn(Loss) -> bool| match counts
        .lost
        .iter()
        .filter(|(loss, _)| is_of_kind(**loss))
        .map(|(_, count)| count)
        .sum()
    {
        0 => "none".to_owned(),
        count => grouped(count),
    };
    if takes_samples {
        rows.push((
            "samples",
            format!("{}, {} lost{}", grouped(counts.samples), lost(Loss::is_of_samples), quality(counts)),
        ));
    }
    if counts.waits > 0 {
        let quality = if takes_samples { String::new() } else { quality(counts) };
        rows.push(("waits", format!("{}, {} lost{quality}", grouped(counts.waits), lost(Loss::is_of_waits))));
    }
    let ends = StackEnd::ALL.into_iter().zip(counts.ends).filter(|&(_, count)| count > 0);
    let cut: Vec<String> =
        ends.filter_map(|(end, count)| Some(format!("{} {}", grouped(count), cut_reason(end)?))).collect();
    if !cut.is_empty() {
        rows.push(("cut", cut.join(", ")));
    }
    if counts.events > 0 {
        let late = if counts.late > 0 {
            format!("; {} came late, and took a later time", grouped(counts.late))
        } else {
            String::new()
        };
        rows.push(("events", format!("{}{late}", grouped(counts.events))));
    }
    for (loss, &count) in counts.lost.iter().filter(|&(_, &count)| count > 0) {
        rows.push(("lost", format!("{} {}", grouped(count), loss.describe())));
    }
}

fn describe_push(server: &str, totals: &DeliveryTotals) -> String {
    let kinds = [
        (totals.refused, "refused"),
        (totals.overflowed, "dropped from a full queue"),
        (totals.waiting, "unsent at the end"),
    ];
    let missed = kinds.iter().filter(|(count, _)| *count > 0);
    let missed: Vec<_> = missed.map(|(count, what)| format!("{} {what}", grouped(*count))).collect();
    let cause = totals.failure.as_ref().map(|cause| format!(" ({cause})")).unwrap_or_default();
    let missed = if missed.is_empty() { "none dropped".to_owned() } else { missed.join(", ") };
    format!("{} to {server}, {missed}{cause}", plural(totals.sent, "profile", "profiles"))
}

fn add_process_rows(rows: &mut Rows, summary: &Summary) {
    if !summary.transports.is_empty() {
        rows.push((".NET", summary.transports.clone()));
    }
    let share = 100.0 * summary.cpu_time.as_secs_f64() / summary.length.as_secs_f64().max(0.001);
    let memory = summary.peak_memory.map(|bytes| format!(", {}", describe_size(bytes))).unwrap_or_default();
    rows.push(("cost", format!("{share:.1}% of one CPU{memory}")));
    if let Some(busiest) = &summary.totals.busiest {
        let under = busiest.method.as_ref().map(|method| format!(", mostly under {method}")).unwrap_or_default();
        let percent = 100 * busiest.samples / summary.totals.all_samples.max(1);
        rows.push(("busiest", format!("{percent}% {} ({}){under}", busiest.name, busiest.pid)));
    }
}

fn quality(counts: &Counts) -> String {
    // Rounded down, so that 100% means all.
    let percent = |part: u64, whole: u64| format!("{:.1}%", (1000 * part / whole.max(1)) as f64 / 10.0);
    match counts.ends.iter().sum() {
        0 => String::new(),
        stacks => format!(
            "; {} of stacks whole, {} of frames named",
            percent(counts.ends[StackEnd::Root as usize], stacks),
            percent(counts.frames - counts.unnamed_frames, counts.frames)
        ),
    }
}

fn cut_reason(end: StackEnd) -> Option<&'static str> {
    match end {
        StackEnd::Root => None,
        StackEnd::BytesRanOut => Some("where the stack's bytes ran out"),
        StackEnd::NoRule => Some("at code with no unwind rule"),
        StackEnd::DepthLimit => Some("at the depth limit"),
        StackEnd::MaySkip => Some("where a frame pointer may have led past some frames"),
        StackEnd::SignalSwitch => Some("while the kernel entered or left a signal handler"),
    }
}
