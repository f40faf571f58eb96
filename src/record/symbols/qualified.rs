//! The namespaces and classes around a C++ function, for one that has no mangled name.
//!
//! DWARF has them only as the ancestors of the function's declaration, and no entry points to its parent. But
//! entries lie in the order of a walk of the tree, so at each level the ancestor is the last one that starts
//! before the declaration.

use gimli::{
    AttributeValue, DebugInfoOffset, DwLang, DwoId, EndianSlice, LittleEndian, UnitOffset, UnitRef,
};
use rustc_hash::FxHashMap;

pub type Reader<'a> = EndianSlice<'a, LittleEndian>;

/// Bounds the chain from an inlined call to its declaration, and the depth of scopes, in a corrupt file.
const MOST_STEPS: usize = 64;

pub fn is_cxx(language: DwLang) -> bool {
    use gimli::{
        DW_LANG_C_plus_plus, DW_LANG_C_plus_plus_03, DW_LANG_C_plus_plus_11, DW_LANG_C_plus_plus_14,
    };
    use gimli::{DW_LANG_C_plus_plus_17, DW_LANG_C_plus_plus_20};
    [
        DW_LANG_C_plus_plus,
        DW_LANG_C_plus_plus_03,
        DW_LANG_C_plus_plus_11,
        DW_LANG_C_plus_plus_14,
        DW_LANG_C_plus_plus_17,
        DW_LANG_C_plus_plus_20,
    ]
    .contains(&language)
}

enum Declaration {
    Here(UnitOffset),
    /// As after link-time optimisation.
    InUnitAt(DebugInfoOffset),
}

/// Follows an inlined call or a definition to the entry that stands in the function's scope.
fn declaration(unit: UnitRef<'_, Reader<'_>>, mut offset: UnitOffset) -> Option<Declaration> {
    for _ in 0..MOST_STEPS {
        let entry = unit.entry(offset).ok()?;
        match entry
            .attr_value(gimli::DW_AT_abstract_origin)
            .or(entry.attr_value(gimli::DW_AT_specification))
        {
            Some(AttributeValue::UnitRef(next)) => offset = next,
            Some(AttributeValue::DebugInfoRef(elsewhere)) => {
                return Some(Declaration::InUnitAt(elsewhere));
            }
            Some(_) => return None,
            None => return Some(Declaration::Here(offset)),
        }
    }
    None
}

/// Tells the units of one module apart, also split ones.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct UnitId {
    offset: usize,
    split: Option<DwoId>,
}

impl UnitId {
    pub fn of(unit: UnitRef<'_, Reader<'_>>) -> Self {
        Self { offset: unit.header.offset().0, split: unit.dwo_id }
    }
}

fn children(unit: UnitRef<'_, Reader<'_>>, parent: UnitOffset) -> Option<Vec<UnitOffset>> {
    let mut tree = unit.entries_tree(Some(parent)).ok()?;
    let mut children = tree.root().ok()?.children();
    let mut offsets = Vec::new();
    while let Some(child) = children.next().ok()? {
        offsets.push(child.entry().offset());
    }
    Some(offsets)
}

/// Remembers what it has read of one module, so that no scope is walked twice.
#[derive(Default)]
pub struct ScopeFinder {
    children: FxHashMap<(UnitId, UnitOffset), Vec<UnitOffset>>,
    in_other_units: FxHashMap<DebugInfoOffset, Option<String>>,
}

impl ScopeFinder {
    /// Such as "audio::Mixer::". `None` if that cannot be told.
    pub fn scopes(
        &mut self,
        unit: UnitRef<'_, Reader<'_>>,
        function: UnitOffset,
    ) -> Option<String> {
        let offset = match declaration(unit, function)? {
            Declaration::Here(offset) => return self.ancestors(unit, offset),
            Declaration::InUnitAt(offset) => offset,
        };
        if !self.in_other_units.contains_key(&offset) {
            let scopes = self.in_other_unit(unit.dwarf, offset);
            self.in_other_units.insert(offset, scopes);
        }
        self.in_other_units[&offset].clone()
    }

    fn in_other_unit(
        &mut self,
        dwarf: &gimli::Dwarf<Reader<'_>>,
        offset: DebugInfoOffset,
    ) -> Option<String> {
        let mut headers = dwarf.units();
        while let Some(header) = headers.next().ok()? {
            if let Some(function) = offset.to_unit_offset(&header) {
                let unit = dwarf.unit(header).ok()?;
                let unit = unit.unit_ref(dwarf);
                let Declaration::Here(offset) = declaration(unit, function)? else { return None };
                return self.ancestors(unit, offset);
            }
        }
        None
    }

    fn ancestors(&mut self, unit: UnitRef<'_, Reader<'_>>, target: UnitOffset) -> Option<String> {
        let mut scopes = String::new();
        let mut offset = unit.header.root_offset();
        for _ in 0..MOST_STEPS {
            let read = || children(unit, offset).unwrap_or_default();
            let children = self.children.entry((UnitId::of(unit), offset)).or_insert_with(read);
            offset = *children[..children.partition_point(|&child| child <= target)].last()?;
            if offset == target {
                return Some(scopes);
            }
            let Declaration::Here(named) = declaration(unit, offset)? else { return None };
            let named = unit.entry(named).ok()?;
            let name =
                named.attr_value(gimli::DW_AT_name).and_then(|name| unit.attr_string(name).ok());
            match (name, named.tag()) {
                (Some(name), _) => scopes += &name.to_string_lossy(),
                (None, gimli::DW_TAG_lexical_block) => continue,
                (None, gimli::DW_TAG_namespace) => scopes += "(anonymous namespace)",
                // Mostly a lambda.
                (None, _) => scopes += "(anonymous class)",
            }
            scopes += "::";
        }
        None
    }
}
