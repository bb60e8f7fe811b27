//! Tells memory that keeps growing from memory that warms up, or that only rises and falls.
//!
//! It goes by the floor: at each moment, the least that is in use from then on. What is given back never raises it.

const QUARTERS: usize = 4;
const LEAST_POINTS: usize = 3;
/// A step of the floor with less than this share of the typical one is a rest.
const LEAST_STEP: f64 = 0.25;
/// Warm-up slows down, and a leak does not.
const LEAST_LAST_STEP: f64 = 0.5;

/// Bytes at a moment, which is in seconds.
#[derive(Debug, Clone, Copy)]
pub struct Point {
    pub time: f64,
    pub bytes: f64,
}

/// A steady rise of the floor.
#[derive(Debug, Clone, Copy)]
pub struct Rise {
    pub from: Point,
    pub to: Point,
}

impl Rise {
    pub fn bytes(&self) -> f64 {
        self.to.bytes - self.from.bytes
    }

    pub fn seconds(&self) -> f64 {
        self.to.time - self.from.time
    }
}

/// The rise that lasts to the last point, through all of the time or its second half. Points are in time order.
pub fn steady_rise(points: &[Point]) -> Option<Rise> {
    let half = points.first()?.time.midpoint(points.last()?.time);
    rise_throughout(points).or_else(|| {
        let rise = rise_throughout(&points[points.partition_point(|point| point.time < half)..])?;
        // After a fall, this is the rising edge of one more tooth.
        (largest_fall(points) < rise.bytes() / 4.0).then_some(rise)
    })
}

fn rise_throughout(points: &[Point]) -> Option<Rise> {
    let (first, last) = (*points.first()?, *points.last()?);
    if points.len() < LEAST_POINTS || last.time <= first.time {
        return None;
    }
    let floor = floor(points);
    let level = |quarter: usize| floor_at(&floor, first.time + (last.time - first.time) * quarter as f64 / 4.0);
    let steps: [f64; QUARTERS] = std::array::from_fn(|quarter| level(quarter + 1) - level(quarter));
    let mut sorted = steps;
    sorted.sort_by(f64::total_cmp);
    let typical = sorted[1].midpoint(sorted[2]);
    let is_steady = typical > 0.0 && sorted[0] >= LEAST_STEP * typical && steps[3] >= LEAST_LAST_STEP * typical;
    // The last point may be high on a tooth, so the rise is taken from the typical step.
    let bytes = (level(QUARTERS) - level(0)).min(typical * QUARTERS as f64);
    let from = Point { time: first.time, bytes: level(0) };
    let rise = Rise { from, to: Point { time: last.time, bytes: from.bytes + bytes } };
    (is_steady && !is_one_tooth(points, bytes) && !has_levelled_off(points, &rise)).then_some(rise)
}

/// The points that no later one lies below.
fn floor(points: &[Point]) -> Vec<Point> {
    let mut floor: Vec<Point> = Vec::new();
    for &point in points {
        floor.truncate(floor.partition_point(|kept| kept.bytes <= point.bytes));
        floor.push(point);
    }
    floor
}

fn floor_at(floor: &[Point], time: f64) -> f64 {
    let after = floor.partition_point(|point| point.time <= time);
    match (after.checked_sub(1).map(|before| floor[before]), floor.get(after)) {
        (Some(before), Some(after)) => {
            before.bytes + (after.bytes - before.bytes) * (time - before.time) / (after.time - before.time)
        }
        (Some(only), None) | (None, Some(&only)) => only.bytes,
        (None, None) => 0.0,
    }
}

/// Whether memory fell by as much as half of the rise only before it, so that it may well fall again.
fn is_one_tooth(points: &[Point], rise: f64) -> bool {
    let lowest = (0..points.len()).min_by(|&a, &b| points[a].bytes.total_cmp(&points[b].bytes)).unwrap_or(0);
    largest_fall(&points[..=lowest]) >= rise / 2.0 && largest_fall(&points[lowest..]) < rise / 4.0
}

/// Whether it was this high by halfway, and not on a tooth. The floor passes under such a stretch as if it rose.
fn has_levelled_off(points: &[Point], rise: &Rise) -> bool {
    let mut first_half = points.iter().take_while(|point| point.time <= rise.from.time.midpoint(rise.to.time));
    largest_fall(points) < rise.bytes() / 2.0 && first_half.any(|point| point.bytes >= rise.to.bytes)
}

fn largest_fall(points: &[Point]) -> f64 {
    let mut peak = f64::MIN;
    let mut largest: f64 = 0.0;
    for point in points {
        peak = peak.max(point.bytes);
        largest = largest.max(peak - point.bytes);
    }
    largest
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Bytes a second, of a minute's curve.
    fn rate(curve: impl Fn(f64) -> f64) -> Option<f64> {
        let points = Vec::from_iter((0..=60).map(f64::from).map(|time| Point { time, bytes: curve(time) }));
        steady_rise(&points).map(|rise| rise.bytes() / rise.seconds())
    }

    #[test]
    fn a_leak_is_found_under_teeth_in_steps_and_from_halfway() {
        for (name, rate) in [
            ("plain", rate(|time| 50.0 + 2.0 * time)),
            ("under teeth", rate(|time| 2.0 * time + 20.0 * (time % 7.0))),
            ("in steps", rate(|time| 10.0 * (time / 5.0).floor())),
            ("from halfway", rate(|time| 2.0 * (time - 28.0).max(0.0))),
        ] {
            assert!(rate.is_some_and(|rate| (1.3..2.7).contains(&rate)), "{name}: {rate:?}");
        }
    }

    #[test]
    fn warm_up_teeth_and_one_jump_are_no_leak() {
        for period in [3.0, 7.0, 13.0, 20.0, 31.0, 45.0] {
            for phase in 0..period as u32 {
                assert_eq!(rate(|time| (time + f64::from(phase)) % period), None, "{period} {phase}");
            }
        }
        for end in [5.0, 20.0, 35.0, 50.0] {
            assert_eq!(rate(|time| time.min(end)), None, "until {end}");
            assert_eq!(rate(|time| if time < end { 0.0 } else { 100.0 }), None, "jump at {end}");
        }
        assert_eq!(rate(|time| 1.0 - (-time / 15.0).exp()), None);
        assert_eq!(rate(|time| if time < 2.0 { 0.0 } else { 100.0 - time / 10.0 }), None);
        assert_eq!(rate(|_| 7.0), None);
    }
}
