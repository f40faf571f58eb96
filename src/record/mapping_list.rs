//! The mappings of all the processes of a profile. A file is listed once, so its code is named once.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::analysis::data::{Mapping, MappingKind};
use crate::unwind::HeldFiles;

#[derive(Clone, PartialEq, Eq, Hash)]
struct Identity {
    kind: MappingKind,
    process: Option<u32>,
}

pub struct MappingList {
    pub mappings: Vec<Mapping>,
    numbers: FxHashMap<Identity, u32>,
    pub files: Arc<HeldFiles>,
}

impl MappingList {
    pub fn new(files: Arc<HeldFiles>) -> Self {
        let mappings = MappingKind::FIRST.map(|kind| Mapping::new(kind, None)).into();
        Self { mappings, numbers: FxHashMap::default(), files }
    }

    pub fn kind(&self, mapping: u32) -> &MappingKind {
        &self.mappings[mapping as usize].kind
    }

    pub fn get_mut(&mut self, mapping: u32) -> &mut Mapping {
        &mut self.mappings[mapping as usize]
    }

    /// `None` for a new one when there are `limit` already.
    pub fn within(&mut self, limit: usize, kind: MappingKind, process: u32) -> Option<u32> {
        let is_shared = matches!(kind, MappingKind::File { .. } | MappingKind::Named(_));
        let identity = Identity { kind, process: (!is_shared).then_some(process) };
        self.numbers.get(&identity).copied().or_else(|| {
            let number = (self.mappings.len() < limit).then_some(self.mappings.len() as u32)?;
            self.mappings.push(Mapping::new(identity.kind.clone(), identity.process));
            self.numbers.insert(identity, number);
            Some(number)
        })
    }
}
