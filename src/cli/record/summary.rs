//! The closing summary of a recording.

use super::terminal::Terminal;
use crate::model::{StackEnd, describe_size, grouped, plural, printable};
use crate::pipeline::RecordingTotals;
use crate::session::{EndReason, Summary};

pub fn summary_lines(summary: &Summary, terminal: &Terminal) -> Vec<String> {
    let Summary { tally, written, .. } = summary;
    let counts = &tally.counts;
    let path = written.path.to_string_lossy();
    let of_files = if tally.files > 1 { format!(", the last of {} files", tally.files) } else { String::new() };
    let mut lines = vec![format!(
        "Recorded {:.1} s on {} to {path} ({}{of_files})",
        summary.length.as_secs_f64(),
        plural(summary.cpus as u64, "CPU", "CPUs"),
        describe_size(written.bytes)
    )];
    let mut row = |label: &str, text: &str| lines.push(format!("  {label:<8} {text}"));
    match summary.end {
        EndReason::MaxSize => row("stopped", "at --max-size; raise it, or add --rotate"),
        EndReason::TargetsExited if !terminal.has_command => row("stopped", "as every target has exited"),
        _ => {}
    }
    let lost: u64 = counts.lost.iter().filter(|(loss, _)| loss.is_of_samples()).map(|(_, count)| count).sum();
    let lost = if lost == 0 { "none".to_owned() } else { grouped(lost) };
    if terminal.takes_samples {
        row("samples", &format!("{}, {lost} lost{}", grouped(counts.samples), quality(tally)));
    }
    if counts.waits > 0 {
        let rest = if terminal.takes_samples { String::new() } else { format!(", {lost} lost{}", quality(tally)) };
        row("waits", &format!("{}{rest}", grouped(counts.waits)));
    }
    let cut = StackEnd::ALL.into_iter().zip(counts.ends).filter(|&(_, count)| count > 0);
    let cut: Vec<String> =
        cut.filter_map(|(end, count)| Some(format!("{} {}", grouped(count), cut_reason(end)?))).collect();
    if !cut.is_empty() {
        row("cut", &cut.join(", "));
    }
    if counts.events > 0 {
        let late = if counts.late > 0 {
            format!("; {} came late, and took a later time", grouped(counts.late))
        } else {
            String::new()
        };
        row("events", &format!("{}{late}", grouped(counts.events)));
    }
    for (loss, &count) in counts.lost.iter().filter(|&(_, &count)| count > 0) {
        row("lost", &format!("{} {}", grouped(count), loss.describe()));
    }
    if !summary.transports.is_empty() {
        row(".NET", &summary.transports);
    }
    let share = 100.0 * summary.cpu_time.as_secs_f64() / summary.length.as_secs_f64().max(0.001);
    let memory = summary.peak_memory.map(|bytes| format!(", {}", describe_size(bytes))).unwrap_or_default();
    row("cost", &format!("{share:.1}% of one CPU{memory}"));
    if let Some(busiest) = &tally.busiest {
        let under = busiest.method.as_ref().map(|method| format!(", mostly under {method}")).unwrap_or_default();
        row(
            "busiest",
            &format!("{}% {} ({}){under}", 100 * busiest.samples / counts.samples.max(1), busiest.name, busiest.pid),
        );
    }
    tally
        .notes
        .iter()
        .map(ToString::to_string)
        .filter(|note| !terminal.warned.contains(note))
        .for_each(|note| note.lines().for_each(|line| row("note", line)));
    if tally.notes_left_out > 0 {
        row("note", &format!("and {} more", grouped(tally.notes_left_out)));
    }
    let needs_quotes = !path.chars().all(|c| c.is_alphanumeric() || "_-./+,:@".contains(c));
    let word = if needs_quotes { format!("'{}'", path.replace('\'', r"'\''")) } else { path.into_owned() };
    lines.push(format!("Next: ucollect report {word}"));
    lines.iter().map(|line| printable(line).into_owned()).collect()
}

fn quality(RecordingTotals { counts, .. }: &RecordingTotals) -> String {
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
    }
}
