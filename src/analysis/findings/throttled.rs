//! A cgroup's CPU quota holds a process back.

use std::cmp::Reverse;

use serde_json::json;

use super::finding::{Finding, Rank};
use super::subject::{Subject, brief};
use crate::analysis::figures::{percent, ratio};
use crate::analysis::trace::Process;
use crate::analysis::words::whole_percent;
use crate::nettrace::vitals::CpuQuota;

const NOTABLE_PERCENT: f64 = 10.0;
const LEAST_PERIODS: u64 = 5;
/// So long a time at the limit is notable in a long recording too.
const NOTABLE_SECONDS: f64 = 2.0;
const LEAST_PERCENT: f64 = 2.0;
/// From here on, the quota explains whatever else is slow.
const DOMINANT_PERCENT: f64 = 25.0;
/// A method with less of the CPU time is not named as its user.
const LEAST_METHOD_PERCENT: f64 = 20.0;

pub fn find<'a>(subject: &Subject<'a>) -> Vec<Finding<'a>> {
    let Some(quota) = &subject.process.vitals.quota else { return Vec::new() };
    let percent = percent(quota.throttled_periods, quota.periods).min(100.0);
    let seconds_at_limit = quota.throttled_periods as f64 * quota.period_us as f64 / 1e6;
    let is_notable = percent >= NOTABLE_PERCENT && quota.throttled_periods >= LEAST_PERIODS
        || percent >= LEAST_PERCENT && seconds_at_limit >= NOTABLE_SECONDS;
    if !is_notable || !is_busiest(subject, quota) {
        return Vec::new();
    }
    // In each throttled period, the cgroup has used its whole quota.
    let is_bystander = subject.cpu_seconds().is_some_and(|own| own < 0.4 * seconds_at_limit * quota.cpus());
    let user = match subject.hottest() {
        _ if is_bystander => format!("; other processes in {} use most of it", brief(&quota.cgroup)),
        Some((method, share)) if share >= LEAST_METHOD_PERCENT => {
            format!("; {} of its CPU time goes to {}", whole_percent(share), brief(method))
        }
        _ => String::new(),
    };
    let unit = if quota.cpus() == 1.0 { "CPU" } else { "CPUs" };
    let cpus = ratio(quota.cpus(), 1.0);
    let text = format!("is throttled by its quota of {cpus} {unit} in {} of the periods{user}", whole_percent(percent));
    let next = if is_bystander || !subject.has_cpu_samples() {
        "sudo ucollect --all --duration 30s".to_owned()
    } else {
        subject.report("cpu")
    };
    let fields = json!({ "quota_cpus": cpus, "percent": percent, "cgroup": quota.cgroup });
    let rank = if percent >= DOMINANT_PERCENT { Rank::Limited } else { Rank::Cause };
    vec![Finding { impact: percent / 100.0, ..subject.finding("throttled", rank, &text, next, fields) }]
}

/// All processes of a cgroup have its counts, so one speaks for them.
fn is_busiest(subject: &Subject<'_>, quota: &CpuQuota) -> bool {
    let shares_quota = |other: &&Process| {
        other.host == subject.process.host && other.vitals.quota.as_ref().is_some_and(|it| it.cgroup == quota.cgroup)
    };
    let members = subject.trace.selected_processes().filter(|other| !other.is_collector).filter(shares_quota);
    members.min_by_key(|other| Reverse(other.all_samples)).is_some_and(|busiest| std::ptr::eq(busiest, subject.process))
}
