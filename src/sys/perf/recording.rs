//! For tests: the records in a `perf.data` file, which was made on hardware that cannot be had here.

use super::record::{Layout, Origin, Raw, SampleRecord};

pub struct Recording {
    /// That of its first event.
    layout: Layout,
    pub period: u64,
    words: Vec<u64>,
}

impl Recording {
    /// Reads the file whose path is in that environment variable.
    pub fn named_by(variable: &str) -> Self {
        let bytes = std::fs::read(std::env::var(variable).unwrap()).unwrap();
        let word = |at: usize| u64::from_ne_bytes(bytes[at..at + 8].try_into().unwrap());
        let attr = word(24) as usize;
        let start = word(40) as usize;
        let words = (start..start + word(48) as usize).step_by(8).map(word).collect();
        Self { layout: Layout::of(word(attr + 24) as u32), period: word(attr + 16), words }
    }

    pub fn records(&self) -> impl Iterator<Item = Raw<'_>> {
        let mut rest = &self.words[..];
        std::iter::from_fn(move || rest.split_off(..(rest.first()? >> 48) as usize / 8).map(Raw))
    }

    pub fn samples(&self) -> impl Iterator<Item = (Origin, SampleRecord<'_>)> {
        let samples = self.records().filter(|raw| raw.is_sample());
        samples.map(|raw| self.layout.parse_sample(raw).unwrap())
    }
}
