//! Matches what the user typed against the names of tracepoints, which have the form `system:event`.

use wildmatch::WildMatch;

const MAX_SUGGESTIONS: usize = 4;

pub fn is_pattern(spec: &str) -> bool {
    spec.contains(['*', '?'])
}

/// The names that `spec` selects. Letter case counts only where it tells names apart.
pub fn select<'a>(spec: &str, names: &[&'a str]) -> Vec<&'a str> {
    let spec = spec.split(':').map(str::trim).collect::<Vec<_>>().join(":");
    if let Some(exact) = names.iter().find(|&&name| name == spec) {
        return vec![exact];
    }
    let pattern = WildMatch::new_case_insensitive(&spec);
    names.iter().copied().filter(|name| pattern.matches(name)).collect()
}

/// What was perhaps meant by a `spec` that selects nothing, likeliest first.
pub fn near(spec: &str, names: &[&str]) -> Vec<String> {
    let spec = spec.to_lowercase().replace(' ', "").replace('/', ":");
    let (system, event) = spec.split_once(':').unwrap_or(("", &spec));
    let wants_whole_system = matches!(event, "" | "*");
    let event = event.replace(['*', '?'], "");

    let mut ranked = Vec::new();
    for (its_system, its_event) in names.iter().filter_map(|name| name.split_once(':')) {
        let (known_system, known_event) = (its_system.to_lowercase(), its_event.to_lowercase());
        if wants_whole_system || system.is_empty() {
            let typed = if wants_whole_system { system } else { &event };
            ranked.push((strsim::normalized_damerau_levenshtein(typed, &known_system), format!("{its_system}:*")));
        }
        if !wants_whole_system {
            let floor = if event.len() > 2 && known_event.contains(&event) { 0.6 } else { 0.0 };
            let likeness = strsim::normalized_damerau_levenshtein(&event, &known_event);
            let bonus = 0.1 * strsim::normalized_damerau_levenshtein(system, &known_system);
            ranked.push((floor + (1.0 - floor) * likeness + bonus, format!("{its_system}:{its_event}")));
        }
    }
    ranked.sort_by(|(one, one_name), (other, other_name)| other.total_cmp(one).then_with(|| one_name.cmp(other_name)));
    ranked.dedup_by(|(_, one), (_, other)| one == other);
    let cutoff = ranked.first().map_or(0.0, |(best, _)| best - 0.2).max(0.6);
    ranked.into_iter().take_while(|(score, _)| *score >= cutoff).take(MAX_SUGGESTIONS).map(|(_, name)| name).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const NAMES: [&str; 6] = [
        "block:block_rq_issue",
        "block:block_rq_complete",
        "sched:sched_switch",
        "sched:sched_process_exec",
        "user_events:Job",
        "user_events:job",
    ];

    #[test]
    fn patterns_select_whole_names() {
        assert_eq!(select("block:*", &NAMES), NAMES[..2]);
        assert_eq!(select("*:*_e?ec", &NAMES), ["sched:sched_process_exec"]);
        assert_eq!(select("Sched : SCHED_switch", &NAMES), ["sched:sched_switch"]);
        assert_eq!(select("user_events:job", &NAMES), ["user_events:job"]);
        assert!(select("sched:sched_", &NAMES).is_empty());
    }

    #[test]
    fn a_slip_gets_the_name_that_was_meant() {
        for slip in ["sched:sched_swich", "shed:sched_switch", "sched_switch", "sched:switch", "sched/sched_switch"] {
            assert_eq!(near(slip, &NAMES), ["sched:sched_switch"], "{slip}");
        }
        assert_eq!(near("blok:*", &NAMES), ["block:*"]);
        assert_eq!(near("block", &NAMES)[0], "block:*");
        assert!(near("zebra:stripes", &NAMES).is_empty());
    }
}
