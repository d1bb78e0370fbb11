//! Renders JSON columns on the host, and puts the text back in the arena.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrow_buffer::bit_util;
use protolane_cuda::{Jobs, Kernel, Ptr, device_structs};
use protolane_plan::{Store, TableId};
use rayon::prelude::*;

use super::LARGEST_REGION;
use super::batch::{BatchResult, GpuBatchState, Items, Stop, VectorId};
use super::kernels::{IN_ARENA, MALFORMED, PROGRAM, Space, Span, UNSETTLED};
use crate::validate::{self, Verdict};
use crate::{Cause, json};

device_structs! {
    pub struct FaultJob {
        space: Ptr<Space>,
        index: u32,
        verdict: u32,
    }
}

static MARK_FAULTS: Kernel = Kernel { program: &PROGRAM, name: "mark_faults", threads: 32 };

struct JsonColumn {
    spans: VectorId,
    present: Option<VectorId>,
    table: TableId,
    depth: u32,
}

impl GpuBatchState<'_> {
    pub(super) fn render_json(&mut self) -> BatchResult {
        let columns = self.json_columns();
        if columns.is_empty() {
            return Ok(());
        }
        self.wait([])?;
        let plan = self.plan;
        let used = self.status.arena_used as usize;
        let vectors = columns.iter().flat_map(|column| [Some(column.spans), column.present]).flatten();
        let regions = [&self.input.bytes, &self.arena.slice(0..used)];
        let copies =
            self.stream.download_all(regions.into_iter().chain(vectors.map(|vector| &self.vectors[vector].buffer)))?;
        let misalignment = self.input.misalignment();
        let bytes_of = |Span { start, length }: Span| match (length, start & IN_ARENA) {
            (0, _) => &[][..],
            (_, 0) => &copies[0][(start - misalignment) as usize..][..length as usize],
            _ => &copies[1][(start - IN_ARENA) as usize..][..length as usize],
        };

        // The text of all threads so far, and how much the arena could ever take.
        let (text_bytes, most_text) = (AtomicUsize::new(0), LARGEST_REGION.saturating_sub(used));
        let mut next_copy = 2;
        let mut text = Vec::new();
        let mut faults = Jobs::new(1);
        for column in &columns {
            let mut spans: Vec<Span> =
                bytemuck::pod_collect_to_vec(&copies[next_copy][..self.len_of(column.spans) * size_of::<Span>()]);
            let present = column.present.map(|_| &copies[next_copy + 1]);
            next_copy += 1 + usize::from(present.is_some());
            let render = |(index, &span): (usize, &Span)| {
                if present.is_some_and(|present| !bit_util::get_bit(present, index)) {
                    return Ok(String::new());
                }
                let bytes = bytes_of(span);
                let room = most_text.saturating_sub(text_bytes.load(Relaxed));
                match json::from_bytes(plan, column.table, bytes, column.depth, room) {
                    Ok(value) => {
                        text_bytes.fetch_add(value.len(), Relaxed);
                        Ok(value)
                    }
                    Err(fault) if fault.cause == Cause::TooLarge => {
                        text_bytes.fetch_add(room + 1, Relaxed);
                        Ok(String::new())
                    }
                    Err(_) => match validate::message(plan, column.table, bytes, 0..bytes.len(), column.depth) {
                        Verdict::Bad => Err(MALFORMED),
                        _ => Err(UNSETTLED),
                    },
                }
            };
            let rendered: Vec<_> = spans.par_iter().enumerate().map(render).collect();
            if text_bytes.load(Relaxed) > most_text {
                return Err(Stop::TooLarge);
            }
            let vector = &self.vectors[column.spans];
            for (index, (span, value)) in spans.iter_mut().zip(rendered).enumerate() {
                let value = value.unwrap_or_else(|verdict| {
                    faults
                        .push(FaultJob { space: self.spaces[vector.space].on_device, index: index as u32, verdict }, 1);
                    String::new()
                });
                *span = Span { start: (used + text.len()) as u32 | IN_ARENA, length: value.len() as u32 };
                text.extend_from_slice(value.as_bytes());
            }
            self.stream.write(&vector.buffer, bytemuck::cast_slice(&spans))?;
        }
        if used + text.len() > self.arena.len() {
            return Err(Stop::ArenaFull(used + text.len()));
        }
        self.stream.write(&self.arena.slice(used..self.arena.len()), &text)?;
        // SAFETY: each job names an index of its space.
        unsafe { self.launch(&MARK_FAULTS, &faults) }
    }

    fn json_columns(&self) -> Vec<JsonColumn> {
        let columns = self.nodes.iter().flat_map(|node| {
            let outputs = self.plan.tables[node.table].columns().zip(&node.outputs);
            outputs.filter_map(|((_, field, column), output)| match (column.store, output.items, field.child) {
                (Store::Json, Items::Vector(spans), Some(table)) => Some(JsonColumn {
                    spans,
                    present: output.validity.filter(|_| !field.repeated),
                    table,
                    depth: node.depth + 1,
                }),
                _ => None,
            })
        });
        columns.collect()
    }
}
