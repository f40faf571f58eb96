//! The mappings of all the processes of a profile. A file is listed once, so its code is named once.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::analysis::data::{MappedPage, Mapping, MappingKind};
use crate::analysis::table::{Key, Sums};
use crate::unwind::HeldFiles;

/// In all mappings together. A million pages that are filled in order take half.
const MOST_PAGE_ROWS: usize = 1 << 15;
const FEWEST_PAGE_ROWS_EACH: usize = 16;

#[derive(Clone, PartialEq, Eq, Hash)]
struct Identity {
    kind: MappingKind,
    process: Option<u32>,
}

pub struct MappingList {
    pub mappings: Vec<Mapping>,
    numbers: FxHashMap<Identity, u32>,
    pub files: Arc<HeldFiles>,
    page_rows: usize,
    /// It falls as they fill, so the mappings with most rows give up detail first.
    most_page_rows_each: usize,
}

impl MappingList {
    pub fn new(files: Arc<HeldFiles>) -> Self {
        let mappings = MappingKind::FIRST.map(|kind| Mapping::new(kind, None)).into();
        Self {
            mappings,
            numbers: FxHashMap::default(),
            files,
            page_rows: 0,
            most_page_rows_each: MOST_PAGE_ROWS,
        }
    }

    pub fn kind(&self, mapping: u32) -> &MappingKind {
        &self.mappings[mapping as usize].kind
    }

    pub fn get_mut(&mut self, mapping: u32) -> &mut Mapping {
        &mut self.mappings[mapping as usize]
    }

    /// `time_ns` counts from the start of the profile.
    #[inline]
    pub fn add_page(
        &mut self,
        key: Key,
        MappedPage { mapping, page }: MappedPage,
        time_ns: u64,
        sums: Sums,
    ) {
        let pages = &mut self.mappings[mapping as usize].touches.pages;
        self.page_rows -= pages.rows.len();
        pages.add(key, page, time_ns, sums);
        pages.fit_in(self.most_page_rows_each);
        self.page_rows += pages.rows.len();
        while self.page_rows > MOST_PAGE_ROWS && self.most_page_rows_each > FEWEST_PAGE_ROWS_EACH {
            self.most_page_rows_each = self.most_page_rows_each / 4 * 3;
            self.page_rows = 0;
            for mapping in &mut self.mappings {
                mapping.touches.pages.fit_in(self.most_page_rows_each);
                self.page_rows += mapping.touches.pages.rows.len();
            }
        }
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
