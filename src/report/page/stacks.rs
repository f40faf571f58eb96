//! The page's names, frames and stacks.

use std::borrow::Cow;
use std::io;
use std::io::Write;

use rustc_hash::FxHashMap;

use super::columns::{self, or_none};
use crate::analysis::compare::stable_name;
use crate::analysis::data::{Line, MappingKind, ProfileData};
use crate::analysis::interner::Interner;
use crate::analysis::reserved::{BORROWED, LOCATIONS, LOST};
use crate::report::text::shortened;

const LONGEST_NAME: usize = 2048;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Naming {
    Exact,
    /// The names match between builds.
    Stable,
}

/// The script knows these numbers.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum FrameKind {
    Own = 0,
    Library = 1,
    Kernel = 2,
    /// A program, or a note such as `[cut off]`.
    Marker = 3,
    Touched = 4,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Frame {
    name: u32,
    /// The source file, or without a line the module. It is among the names.
    file: u32,
    line: u32,
    kind: FrameKind,
}

struct Stack {
    /// Outermost first.
    frames: Vec<u32>,
    /// The frame that its source line is, and the system's function that this called.
    blamed: u32,
    callee: Option<u32>,
    in_kernel: bool,
}

/// What has been added of one profile, by its own numbers.
#[derive(Default)]
pub struct Known {
    /// Innermost first.
    locations: FxHashMap<u32, Vec<u32>>,
    stacks: FxHashMap<u32, u32>,
}

pub struct Stacks<'a> {
    pub naming: Naming,
    names: Interner<Cow<'a, str>>,
    frames: Interner<Frame>,
    stacks: Vec<Stack>,
}

impl<'a> Stacks<'a> {
    pub fn new(naming: Naming) -> Self {
        Self { naming, names: Interner::default(), frames: Interner::default(), stacks: Vec::new() }
    }

    fn frame(&mut self, name: Cow<'a, str>, file: Cow<'a, str>, line: u32, kind: FrameKind) -> u32 {
        let frame = Frame {
            name: self.names.number::<Cow<'a, str>>(&name),
            file: self.names.number::<Cow<'a, str>>(&file),
            line,
            kind,
        };
        self.frames.number(&frame)
    }

    /// One that is not code.
    pub fn label_frame(&mut self, label: String, kind: FrameKind) -> u32 {
        self.frame(label.into(), "".into(), 0, kind)
    }

    fn frames_at(&mut self, data: &'a ProfileData, number: u32) -> Vec<u32> {
        let location = &data.locations[number as usize];
        let frame = |line: &'a Line| {
            let kind = if data.is_in_kernel(number) {
                FrameKind::Kernel
            } else if LOCATIONS.contains(&number) {
                FrameKind::Marker
            } else if data.is_library(location, line) {
                FrameKind::Library
            } else {
                FrameKind::Own
            };
            let file = match data.mapping_kind(location.code.mapping) {
                MappingKind::File { path, .. } if line.number == 0 => path.to_string_lossy(),
                _ => Cow::from(&*line.file),
            };
            let name = if self.naming == Naming::Stable {
                stable_name(line)
            } else {
                Cow::from(&*line.function)
            };
            self.frame(name, file, line.number, kind)
        };
        location.lines.iter().map(frame).collect()
    }

    pub fn number(&mut self, data: &'a ProfileData, known: &mut Known, stack: u32) -> u32 {
        if let Some(&number) = known.stacks.get(&stack) {
            return number;
        }
        let blame = data.blame(stack);
        let mut added =
            Stack { frames: Vec::new(), blamed: 0, callee: None, in_kernel: blame.in_kernel };
        // How a stack was found is no difference between two runs.
        let is_skipped = |naming: Naming, location: u32| {
            naming == Naming::Stable && [BORROWED, LOST].contains(&location)
        };
        for &location in data.stacks[stack as usize].iter().rev() {
            let is_blamed =
                std::ptr::eq(&data.locations[location as usize].lines[0], blame.own_line());
            if is_skipped(self.naming, location) && !is_blamed {
                continue;
            }
            let frames =
                known.locations.entry(location).or_insert_with(|| self.frames_at(data, location));
            for (&frame, line) in frames.iter().zip(&*data.locations[location as usize].lines).rev()
            {
                added.frames.push(frame);
                if std::ptr::eq(line, blame.own_line()) {
                    added.blamed = frame;
                } else if std::ptr::eq(line, blame.line) {
                    added.callee = Some(frame);
                }
            }
        }
        self.stacks.push(added);
        *known.stacks.entry(stack).or_insert(self.stacks.len() as u32 - 1)
    }

    /// In their order, each stack shares most of its frames with the one before. Returns each one's place in it.
    pub fn write_members(&self, out: &mut impl Write) -> io::Result<Vec<u32>> {
        let names: Vec<Cow<'_, str>> =
            self.names.values.iter().map(|name| shortened(name, LONGEST_NAME)).collect();
        write!(out, ",\"names\":")?;
        serde_json::to_writer(&mut *out, &names)?;
        columns::write(
            out,
            "frames",
            &self.frames.values,
            &[
                ("name", &|frame| frame.name.into()),
                ("file", &|frame| frame.file.into()),
                ("line", &|frame| frame.line.into()),
                ("kind", &|frame| frame.kind as i64),
            ],
        )?;

        let mut order: Vec<usize> = (0..self.stacks.len()).collect();
        order.sort_by_key(|&number| &self.stacks[number].frames);
        let mut places = vec![0; order.len()];
        let mut rows = Vec::with_capacity(order.len());
        let mut further_frames = Vec::<u32>::new();
        let mut previous: &[u32] = &[];
        for (place, number) in (0..).zip(order) {
            let stack = &self.stacks[number];
            let shared =
                previous.iter().zip(&stack.frames).take_while(|(one, other)| one == other).count();
            further_frames.extend(&stack.frames[shared..]);
            places[number] = place;
            rows.push((stack, shared));
            previous = &stack.frames;
        }
        write!(out, ",\"furtherFrames\":")?;
        serde_json::to_writer(&mut *out, &further_frames)?;
        columns::write(
            out,
            "stacks",
            &rows,
            &[
                ("shared", &|&(_, shared)| shared as i64),
                ("further", &|&(stack, shared)| (stack.frames.len() - shared) as i64),
                ("blamed", &|(stack, _)| stack.blamed.into()),
                ("callee", &|(stack, _)| or_none(stack.callee)),
                ("inKernel", &|(stack, _)| stack.in_kernel.into()),
            ],
        )?;
        Ok(places)
    }
}
