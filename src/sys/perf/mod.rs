//! Perf events: one open call, one ring reader and one record parser.

pub mod details;
pub mod event;
pub mod event_clock;
pub mod group;
pub mod libpfm;
pub mod rdpmc;
pub mod record;
#[cfg(test)]
pub mod recording;
pub mod ring;
mod ring_mapping;
pub mod stack_copy;
pub mod tagged_fd;
pub mod thread_ring;
