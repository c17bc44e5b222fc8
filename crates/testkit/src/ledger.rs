//! The vendor's books: its cache, its rate limit and its bill.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::{Duration, Instant};

use crate::{Api, Request};

/// A part of a prompt, in the order in which the model reads it.
pub(crate) struct Block {
    pub(crate) text: String,
    /// Whether a cache entry may end here.
    pub(crate) is_breakpoint: bool,
}

/// The four counts do not overlap.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Bill {
    pub uncached: u64,
    pub read: u64,
    pub written: u64,
    pub output: u64,
    pub nanodollars: u64,
}

impl Bill {
    pub fn input(&self) -> u64 {
        self.uncached + self.read + self.written
    }

    pub fn dollars(&self) -> f64 {
        self.nanodollars as f64 / 1e9
    }
}

pub(crate) fn tokens(text: &str) -> u64 {
    text.len().div_ceil(4) as u64
}

#[derive(Default)]
pub(crate) struct Ledger {
    pub(crate) requests: Vec<Request>,
    pub(crate) rejections: Vec<String>,
    pub(crate) throttled: usize,
    pub(crate) limit: Option<(usize, Duration)>,
    pub(crate) bill: Bill,
    admitted: Vec<Instant>,
    cache: HashSet<u64>,
}

impl Ledger {
    /// The wait, if this request is over the limit.
    pub(crate) fn admit(&mut self) -> Option<Duration> {
        let (requests, window) = self.limit?;
        self.admitted.retain(|at| at.elapsed() < window);
        if self.admitted.len() < requests {
            self.admitted.push(Instant::now());
            return None;
        }
        self.throttled += 1;
        Some(window.saturating_sub(self.admitted[0].elapsed()) + Duration::from_millis(1))
    }

    /// The prompt's tokens, and the entries to [`store`](Self::store) once the response starts.
    pub(crate) fn count(&self, api: Api, blocks: &[Block]) -> (Bill, Vec<u64>) {
        let shortest = match api {
            Api::Anthropic => 512,
            Api::OpenAi | Api::Chat => 1024,
            Api::Gemini => 4096,
        };
        let (mut hasher, mut total, mut read, mut cached, mut entries) = (DefaultHasher::new(), 0, 0, 0, Vec::new());
        for block in blocks {
            block.text.hash(&mut hasher);
            total += tokens(&block.text);
            if self.cache.contains(&hasher.finish()) {
                read = total;
            }
            if block.is_breakpoint && total >= shortest {
                entries.push(hasher.finish());
                cached = total;
            }
        }
        let written = if matches!(api, Api::Anthropic | Api::OpenAi) { cached.saturating_sub(read) } else { 0 };
        (Bill { uncached: total - read - written, read, written, ..Bill::default() }, entries)
    }

    pub(crate) fn store(&mut self, entries: Vec<u64>) {
        self.cache.extend(entries);
    }

    pub(crate) fn charge(&mut self, api: Api, call: Bill) {
        // Nanodollars a token: uncached, read, written, output.
        let [uncached, read, written, output] = match api {
            Api::Anthropic => [4000, 200, 5000, 20_000],
            Api::OpenAi => [2000, 100, 2500, 10_000],
            Api::Gemini => [1500, 75, 0, 7500],
            Api::Chat => [1000, 1000, 0, 3000],
        };
        let bill = &mut self.bill;
        bill.uncached += call.uncached;
        bill.read += call.read;
        bill.written += call.written;
        bill.output += call.output;
        bill.nanodollars += call.uncached * uncached + call.read * read + call.written * written + call.output * output;
    }
}
