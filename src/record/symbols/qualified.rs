//! The namespaces and classes around a C++ function, for one that has no mangled name.
//!
//! DWARF has them only as the ancestors of the function's declaration, and no entry points to its parent. But
//! entries lie in the order of a walk of the tree, so at each level the ancestor is the last one that starts
//! before the declaration.

use gimli::{AttributeValue, DwLang, EndianSlice, LittleEndian, UnitOffset, UnitRef};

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
    InUnitAt(gimli::DebugInfoOffset),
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

/// The child of `parent` that is `target`, or has it inside.
fn child_towards(
    unit: UnitRef<'_, Reader<'_>>,
    parent: UnitOffset,
    target: UnitOffset,
) -> Option<UnitOffset> {
    let mut tree = unit.entries_tree(Some(parent)).ok()?;
    let mut children = tree.root().ok()?.children();
    let mut last = None;
    while let Some(child) = children.next().ok()?
        && child.entry().offset() <= target
    {
        last = Some(child.entry().offset());
    }
    last
}

/// Such as "audio::Mixer::". `None` if that cannot be told.
pub fn scopes(unit: UnitRef<'_, Reader<'_>>, function: UnitOffset) -> Option<String> {
    let offset = match declaration(unit, function)? {
        Declaration::Here(offset) => return ancestors(unit, offset),
        Declaration::InUnitAt(offset) => offset,
    };
    let mut headers = unit.dwarf.units();
    while let Some(header) = headers.next().ok()? {
        if let Some(function) = offset.to_unit_offset(&header) {
            let other = unit.dwarf.unit(header).ok()?;
            let other = other.unit_ref(unit.dwarf);
            let Declaration::Here(offset) = declaration(other, function)? else { return None };
            return ancestors(other, offset);
        }
    }
    None
}

fn ancestors(unit: UnitRef<'_, Reader<'_>>, target: UnitOffset) -> Option<String> {
    let mut scopes = String::new();
    let mut offset = unit.header.root_offset();
    for _ in 0..MOST_STEPS {
        offset = child_towards(unit, offset, target)?;
        if offset == target {
            return Some(scopes);
        }
        let Declaration::Here(named) = declaration(unit, offset)? else { return None };
        let named = unit.entry(named).ok()?;
        let name = named.attr_value(gimli::DW_AT_name).and_then(|name| unit.attr_string(name).ok());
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
