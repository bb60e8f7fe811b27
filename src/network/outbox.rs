//! Posts requests to one server from a bounded queue, on a thread of its own, and retries as OTLP asks.
//!
//! Whoever adds a request never waits. When the queue is full the oldest are dropped, and counted.

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use ureq::Agent;
use ureq::http::{HeaderMap, Response, header};

use super::http;

const MAX_QUEUED_BYTES: usize = 4 << 20;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const FIRST_BACKOFF: Duration = Duration::from_secs(1);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(600);
const MAX_ANSWER_BYTES: u64 = 64 << 10;

/// One request.
pub struct Post {
    pub url: String,
    pub headers: &'static [(&'static str, &'static str)],
    pub body: Vec<u8>,
    /// How many profiles the body holds.
    pub profiles: u64,
    /// Reads from the body of a successful answer how many of them the server rejected all the same.
    pub rejected_in: fn(&[u8]) -> u64,
}

impl Post {
    fn bytes(&self) -> usize {
        size_of::<Post>() + self.url.len() + self.body.len()
    }
}

/// What has become of the profiles so far.
#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub struct DeliveryTotals {
    pub sent: u64,
    /// The server would not take them, and asking again would not help.
    pub refused: u64,
    /// Pushed out of a full queue.
    pub overflowed: u64,
    /// Still to be sent. After [`Outbox::close`] they are lost.
    pub waiting: u64,
    /// Why the last request failed, if it did.
    pub failure: Option<String>,
}

/// A handle to the queue of one server.
#[derive(Clone)]
pub struct Outbox(Arc<Shared>);

#[derive(Default)]
struct Shared {
    queue: Mutex<Queue>,
    changed: Condvar,
}

/// The requests that are not being sent just now, oldest first.
#[derive(Default)]
struct Queue {
    posts: VecDeque<Post>,
    bytes: usize,
    totals: DeliveryTotals,
    /// No more will come, so a failure is not retried.
    is_closing: bool,
    is_finished: bool,
}

/// How one attempt ended.
#[derive(Debug, PartialEq, Eq)]
enum Outcome {
    Accepted { rejected: u64 },
    Refused(String),
    TryAgain { cause: String, after: Option<Duration> },
}

impl Outbox {
    /// `headers` go with every request. They may hold secrets, so a redirect is not followed.
    pub fn start(headers: HeaderMap) -> io::Result<Outbox> {
        let client = http::client().timeout_global(Some(REQUEST_TIMEOUT)).max_redirects(0).build().new_agent();
        let outbox = Outbox(Arc::default());
        let sender = outbox.clone();
        let send = move || sender.deliver(|post| attempt(&client, &headers, post));
        thread::Builder::new().name("ucollect-push".into()).spawn(send)?;
        Ok(outbox)
    }

    pub fn add(&self, post: Post) {
        let mut queue = self.queue();
        queue.totals.waiting += post.profiles;
        queue.bytes += post.bytes();
        queue.posts.push_back(post);
        queue.drop_overflow();
        self.0.changed.notify_all();
    }

    pub fn totals(&self) -> DeliveryTotals {
        self.queue().totals.clone()
    }

    /// Has what is left sent at once, until a request fails.
    pub fn close(&self) {
        self.queue().is_closing = true;
        self.0.changed.notify_all();
    }

    /// Waits for the end of the sending that [`Outbox::close`] began.
    pub fn wait_until(&self, deadline: Instant) {
        let left = deadline.saturating_duration_since(Instant::now());
        drop(self.0.changed.wait_timeout_while(self.queue(), left, |queue| !queue.is_finished));
    }

    fn deliver(&self, mut attempt: impl FnMut(&Post) -> Outcome) {
        let mut backoff = FIRST_BACKOFF;
        while let Some((post, is_last_try)) = self.next_post() {
            let outcome = attempt(&post);
            let mut queue = self.queue();
            let (refused, failure) = match outcome {
                Outcome::Accepted { rejected: 0 } => (0, None),
                Outcome::Accepted { rejected } => {
                    (rejected.min(post.profiles), Some("it rejects some profiles".into()))
                }
                Outcome::Refused(cause) => (post.profiles, Some(cause)),
                Outcome::TryAgain { cause, after } => {
                    queue.totals.failure = Some(cause);
                    queue.put_back(post);
                    if is_last_try {
                        break;
                    }
                    // The random part keeps a fleet from coming back in step.
                    let pause = after.unwrap_or_default().max(backoff.mul_f64(0.5 + fastrand::f64() / 2.0));
                    drop(self.0.changed.wait_timeout_while(queue, pause, |queue| !queue.is_closing));
                    backoff = (backoff * 2).min(LONGEST_BACKOFF);
                    continue;
                }
            };
            queue.totals.waiting -= post.profiles;
            queue.totals.sent += post.profiles - refused;
            queue.totals.refused += refused;
            queue.totals.failure = failure;
            backoff = FIRST_BACKOFF;
        }
        self.queue().is_finished = true;
        self.0.changed.notify_all();
    }

    /// Waits for a request, and tells whether the outbox is closing. `None` once it is closed and empty.
    fn next_post(&self) -> Option<(Post, bool)> {
        let queue = self.0.changed.wait_while(self.queue(), |queue| queue.posts.is_empty() && !queue.is_closing);
        let mut queue = queue.unwrap_or_else(PoisonError::into_inner);
        let post = queue.posts.pop_front()?;
        queue.bytes -= post.bytes();
        Some((post, queue.is_closing))
    }

    fn queue(&self) -> MutexGuard<'_, Queue> {
        self.0.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Queue {
    fn put_back(&mut self, post: Post) {
        self.bytes += post.bytes();
        self.posts.push_front(post);
        self.drop_overflow();
    }

    /// The newest request stays, however large it is.
    fn drop_overflow(&mut self) {
        while self.bytes > MAX_QUEUED_BYTES
            && self.posts.len() > 1
            && let Some(oldest) = self.posts.pop_front()
        {
            self.bytes -= oldest.bytes();
            self.totals.waiting -= oldest.profiles;
            self.totals.overflowed += oldest.profiles;
        }
    }
}

fn attempt(client: &Agent, headers: &HeaderMap, post: &Post) -> Outcome {
    let mut request = client.post(&post.url);
    for (name, value) in headers {
        request = request.header(name, value);
    }
    for (name, value) in post.headers {
        request = request.header(*name, *value);
    }
    let mut response = match request.send(&post.body[..]) {
        Ok(response) => response,
        Err(error) => return Outcome::TryAgain { cause: error.to_string(), after: None },
    };
    // An error's body is never shown, as it may repeat the headers.
    let cause = format!("it answers {}", response.status());
    match response.status().as_u16() {
        200..300 => {
            let answer = response.body_mut().with_config().limit(MAX_ANSWER_BYTES).read_to_vec();
            Outcome::Accepted { rejected: (post.rejected_in)(&answer.unwrap_or_default()) }
        }
        429 | 502..=504 => Outcome::TryAgain { cause, after: retry_after(&response) },
        _ => Outcome::Refused(cause),
    }
}

/// The header gives seconds or a date.
fn retry_after<T>(response: &Response<T>) -> Option<Duration> {
    let text = response.headers().get(header::RETRY_AFTER)?.to_str().ok()?;
    let pause = match text.parse() {
        Ok(seconds) => Duration::from_secs(seconds),
        Err(_) => {
            let date = jiff::fmt::rfc2822::parse(text).ok()?;
            date.timestamp().duration_since(jiff::Timestamp::now()).try_into().ok()?
        }
    };
    Some(pause.min(LONGEST_RETRY_AFTER))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn post(tag: u8, bytes: usize) -> Post {
        Post { url: String::new(), headers: &[], body: vec![tag; bytes], profiles: 3, rejected_in: |_| 0 }
    }

    #[test]
    fn a_full_queue_drops_its_oldest_requests_and_counts_them() {
        let outbox = Outbox(Arc::default());
        for tag in 0..10 {
            outbox.add(post(tag, MAX_QUEUED_BYTES / 4));
        }
        outbox.close();
        let mut sent = Vec::new();
        outbox.deliver(|post| {
            sent.push(post.body[0]);
            Outcome::Accepted { rejected: 0 }
        });
        assert_eq!(sent, [7, 8, 9]);
        assert_eq!(outbox.totals(), DeliveryTotals { sent: 9, overflowed: 21, ..DeliveryTotals::default() });
    }

    #[test]
    fn every_profile_is_counted_once_whatever_the_server_says() {
        let outbox = Outbox(Arc::default());
        for tag in 0..4 {
            outbox.add(post(tag, 1));
        }
        outbox.close();
        outbox.deliver(|post| match post.body[0] {
            0 => Outcome::Accepted { rejected: 1 },
            1 => Outcome::Refused("400".into()),
            _ => Outcome::TryAgain { cause: "503".into(), after: None },
        });
        let expected = DeliveryTotals { sent: 2, refused: 4, overflowed: 0, waiting: 6, failure: Some("503".into()) };
        assert_eq!(outbox.totals(), expected);
    }

    #[test]
    fn retry_after_is_read_in_both_forms_and_capped() {
        let read = |text: &str| retry_after(&Response::builder().header("Retry-After", text).body(()).unwrap());
        assert_eq!(read("7"), Some(Duration::from_secs(7)));
        assert_eq!(read("Fri, 31 Dec 2100 23:59:59 GMT"), Some(LONGEST_RETRY_AFTER));
        assert_eq!(read("Fri, 31 Dec 1999 23:59:59 GMT"), None);
        assert_eq!(read("soon"), None);
    }
}
