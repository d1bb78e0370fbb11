//! Parquet's logical types that Arrow's types do not carry. The reader notes them in a field's metadata, and the writer
//! puts them back.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_schema::{DataType, Field, FieldRef, Fields};
use parquet::basic::{ConvertedType, EdgeInterpolationAlgorithm as Edges, LogicalType, Type as PhysicalType};
use parquet::errors::Result;
use parquet::schema::types::{SchemaDescriptor, Type, TypePtr};

/// The key of the note in a field's metadata.
pub const KEY: &str = "protolane:parquet_type";
pub const INTERVAL: &str = "INTERVAL";
const VARIANT: &str = "VARIANT";
/// Every variant has a leaf of this name, by whose number it is known in both schemas.
const VARIANT_LEAF: &str = "metadata";
const EDGES: [(&str, Edges); 5] = [
    ("SPHERICAL", Edges::SPHERICAL),
    ("VINCENTY", Edges::VINCENTY),
    ("THOMAS", Edges::THOMAS),
    ("ANDOYER", Edges::ANDOYER),
    ("KARNEY", Edges::KARNEY),
];

/// A field that can have a note, by a leaf's number in the file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Site {
    Leaf(usize),
    /// The struct that has this leaf as its [`VARIANT_LEAF`].
    GroupAbove(usize),
}

/// `fields` after `change` has had each site among them.
pub fn map_fields(fields: &Fields, change: &mut impl FnMut(Site, Field) -> Field) -> Fields {
    let mut next_leaf = 0;
    fields.iter().map(|field| map_field(field, &mut next_leaf, change)).collect()
}

fn map_field(field: &Field, next_leaf: &mut usize, change: &mut impl FnMut(Site, Field) -> Field) -> FieldRef {
    let mut site = None;
    let data_type = match field.data_type() {
        DataType::Struct(children) => {
            let mut changed = Vec::new();
            for child in children {
                if child.name() == VARIANT_LEAF && !child.data_type().is_nested() {
                    site = Some(Site::GroupAbove(*next_leaf));
                }
                changed.push(map_field(child, next_leaf, change));
            }
            DataType::Struct(changed.into())
        }
        DataType::List(item) => DataType::List(map_field(item, next_leaf, change)),
        DataType::LargeList(item) => DataType::LargeList(map_field(item, next_leaf, change)),
        DataType::ListView(item) => DataType::ListView(map_field(item, next_leaf, change)),
        DataType::LargeListView(item) => DataType::LargeListView(map_field(item, next_leaf, change)),
        DataType::FixedSizeList(item, size) => DataType::FixedSizeList(map_field(item, next_leaf, change), *size),
        DataType::Map(entries, sorted) => DataType::Map(map_field(entries, next_leaf, change), *sorted),
        leaf => {
            site = Some(Site::Leaf(*next_leaf));
            *next_leaf += 1;
            leaf.clone()
        }
    };
    let field = field.clone().with_data_type(data_type);
    Arc::new(match site {
        Some(site) => change(site, field),
        None => field,
    })
}

/// `schema` with each site replaced for which `change` gives a type.
pub fn map_types(
    schema: &SchemaDescriptor,
    change: &mut impl FnMut(Site, &Type) -> Result<Option<Type>>,
) -> Result<SchemaDescriptor> {
    Ok(SchemaDescriptor::new(map_type(&schema.root_schema_ptr(), &mut 0, change)?))
}

fn map_type(
    node: &TypePtr,
    next_leaf: &mut usize,
    change: &mut impl FnMut(Site, &Type) -> Result<Option<Type>>,
) -> Result<TypePtr> {
    let (site, node) = match &**node {
        Type::PrimitiveType { .. } => {
            *next_leaf += 1;
            (Some(Site::Leaf(*next_leaf - 1)), node.clone())
        }
        Type::GroupType { basic_info, fields } => {
            let (mut site, mut changed) = (None, Vec::new());
            for child in fields {
                // Only the root has no repetition.
                if child.name() == VARIANT_LEAF && child.is_primitive() && basic_info.has_repetition() {
                    site = Some(Site::GroupAbove(*next_leaf));
                }
                changed.push(map_type(child, next_leaf, change)?);
            }
            (site, Arc::new(Type::GroupType { basic_info: basic_info.clone(), fields: changed }))
        }
    };
    let Some(site) = site else { return Ok(node) };
    Ok(change(site, &node)?.map_or(node, Arc::new))
}

/// The notes that a file's columns need.
pub fn notes_of(schema: &SchemaDescriptor) -> Result<HashMap<Site, String>> {
    let mut notes = HashMap::new();
    map_types(schema, &mut |site, node| {
        notes.extend(note_of(node).map(|note| (site, note)));
        Ok(None)
    })?;
    Ok(notes)
}

/// A note is a name, and then any parameters, each after a space. An empty parameter is unset.
fn note_of(node: &Type) -> Option<String> {
    let info = node.get_basic_info();
    Some(match (info.logical_type_ref(), info.converted_type()) {
        (Some(LogicalType::Geometry(geometry)), _) => format!("GEOMETRY {}", geometry.crs.as_deref().unwrap_or("")),
        (Some(LogicalType::Geography(geography)), _) => {
            let edges = match geography.algorithm {
                Some(algorithm) => EDGES.iter().find(|known| known.1 == algorithm)?.0,
                None => "",
            };
            format!("GEOGRAPHY {edges} {}", geography.crs.as_deref().unwrap_or(""))
        }
        (Some(LogicalType::Variant(variant)), _) => {
            format!("{VARIANT} {}", variant.specification_version.unwrap_or(1))
        }
        (Some(LogicalType::Time(time)), _) if time.is_adjusted_to_u_t_c => "TIME_UTC".into(),
        (Some(LogicalType::Uuid), _) => "UUID".into(),
        (Some(LogicalType::Enum), _) | (_, ConvertedType::ENUM) => "ENUM".into(),
        (Some(LogicalType::Bson), _) | (_, ConvertedType::BSON) => "BSON".into(),
        (Some(LogicalType::Json), _) | (_, ConvertedType::JSON) => "JSON".into(),
        (_, ConvertedType::INTERVAL) => INTERVAL.into(),
        _ => return None,
    })
}

/// `schema`, which was made from `fields`, with the logical types of their notes.
pub fn restore(schema: SchemaDescriptor, fields: &Fields) -> Result<SchemaDescriptor> {
    let mut notes = HashMap::new();
    map_fields(fields, &mut |site, field| {
        notes.extend(field.metadata().get(KEY).map(|note| (site, note.clone())));
        field
    });
    if notes.is_empty() {
        return Ok(schema);
    }
    map_types(&schema, &mut |site, node| Ok(notes.get(&site).and_then(|note| annotated(node, note))))
}

/// `None` if the note is unknown or does not fit, as when the column was cast after it was read.
fn annotated(node: &Type, note: &str) -> Option<Type> {
    let info = node.get_basic_info();
    let id = info.has_id().then(|| info.id());
    let (name, parameters) = note.split_once(' ').unwrap_or((note, ""));
    let &Type::PrimitiveType { physical_type, type_length, .. } = node else {
        let version = parameters.parse().ok().filter(|_| name == VARIANT && node.get_fields().len() > 1)?;
        let group = Type::group_type_builder(node.name()).with_repetition(info.repetition()).with_id(id);
        let group = group.with_fields(node.get_fields().to_vec());
        return group.with_logical_type(Some(LogicalType::variant(Some(version)))).build().ok();
    };
    let leaf = Type::primitive_type_builder(node.name(), physical_type);
    let leaf = leaf.with_repetition(info.repetition()).with_length(type_length).with_id(id);
    let crs = |text: &str| (!text.is_empty()).then(|| text.to_owned());
    let logical_type = match (name, physical_type, info.logical_type_ref()) {
        ("GEOMETRY", PhysicalType::BYTE_ARRAY, None) => LogicalType::geometry(crs(parameters)),
        ("GEOGRAPHY", PhysicalType::BYTE_ARRAY, None) => {
            let (edges, system) = parameters.split_once(' ')?;
            LogicalType::geography(crs(system), EDGES.iter().find(|known| known.0 == edges).map(|known| known.1))
        }
        ("ENUM", PhysicalType::BYTE_ARRAY, None) => LogicalType::Enum,
        ("BSON", PhysicalType::BYTE_ARRAY, None) => LogicalType::Bson,
        ("JSON", _, Some(LogicalType::String)) => LogicalType::Json,
        ("UUID", PhysicalType::FIXED_LEN_BYTE_ARRAY, None) => LogicalType::Uuid,
        ("TIME_UTC", _, Some(LogicalType::Time(time))) => LogicalType::time(true, time.unit),
        (INTERVAL, PhysicalType::FIXED_LEN_BYTE_ARRAY, None) => {
            return leaf.with_converted_type(ConvertedType::INTERVAL).build().ok();
        }
        _ => return None,
    };
    leaf.with_logical_type(Some(logical_type)).build().ok()
}
