//! The CPU encoder. Columns, and then the pages of each, are encoded side by side.

mod chunk;
mod dictionary;
mod packing;
mod shred;
mod value;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use arrow_buffer::{Buffer, NullBuffer};
use arrow_schema::DataType;
pub use shred::encode;

use crate::tree::{NodeId, NodeKind, Physical, Tree};

/// The buffers of one node of one batch.
#[derive(Debug, Default)]
pub struct View {
    nulls: Option<NullBuffer>,
    /// Numbers, bits or offsets, from the array's first.
    values: Buffer,
    /// The bytes of strings.
    data: Buffer,
}

impl View {
    fn offsets(&self) -> &[i32] {
        self.values.typed_data()
    }
}

/// A view for each node of the native `columns`, which have their stored types.
pub fn views(columns: &[ArrayRef]) -> Vec<View> {
    let mut views = Vec::new();
    columns.iter().for_each(|column| add_views(column, &mut views));
    views
}

fn add_views(array: &dyn Array, views: &mut Vec<View>) {
    let mut add = |values: &Buffer, data: Option<&Buffer>| {
        let nulls = array.nulls().filter(|nulls| nulls.null_count() > 0).cloned();
        views.push(View { nulls, values: values.clone(), data: data.unwrap_or(values).clone() });
    };
    match array.data_type() {
        DataType::Struct(_) => {
            add(&Buffer::default(), None);
            array.as_struct().columns().iter().for_each(|column| add_views(column, views));
        }
        DataType::List(_) => {
            add(array.as_list::<i32>().offsets().inner().inner(), None);
            add_views(array.as_list::<i32>().values(), views);
        }
        DataType::Map(..) => {
            add(array.as_map().offsets().inner().inner(), None);
            add_views(array.as_map().entries(), views);
        }
        DataType::Boolean => add(&array.as_boolean().values().sliced(), None),
        _ => {
            let data = array.to_data();
            add(&data.buffers()[0], data.buffers().get(1));
        }
    }
}

/// A number that grows from each row to the next by the row's weight. `weigh_rows` in shred.cu is its twin.
pub fn position(tree: &Tree, views: &[View], row: usize) -> u64 {
    fn below(tree: &Tree, views: &[View], nodes: &[NodeId], index: usize) -> u64 {
        let of_node = |&id: &NodeId| {
            let node = &tree.nodes[id];
            let inner = match node.kind {
                NodeKind::Struct => below(tree, views, &node.children, index),
                NodeKind::List => below(tree, views, &node.children, views[id].offsets()[index] as usize),
                NodeKind::Leaf(Physical::Bytes { .. }) => views[id].offsets()[index] as u64,
                NodeKind::Leaf(_) => 0,
            };
            index as u64 * node.weight() + inner
        };
        nodes.iter().map(of_node).sum()
    }
    below(tree, views, &tree.roots, row)
}
