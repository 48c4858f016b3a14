//! What is found from the neighbors within a radius.

use extendr_api::prelude::*;
use extendr_ffi::SEXPTYPE::{INTSXP, REALSXP};
use smide_core::data::overlap::{Adjacency, Cells, overlap};
use smide_core::error::{Error, Result};
use smide_core::spatial::niches::{Content, find_niches};
use smide_core::spatial::radius::{EdgeColumns, Neighborhoods};

use crate::boundary::{in_parallel, respond};
use crate::convert::Arguments;
use crate::spatial::from_one;

/// Indexes the cells and runs `answer` on them, unless the number of neighbors per cell is outside
/// `limits`. R then gets that number alone, and explains it.
fn with_search(a: &Arguments, answer: impl FnOnce(Neighborhoods) -> Result<List>) -> Result<List> {
    let (points, sample, radius) = (a.points("coords")?, a.indices("sample")?, a.value("radius")?);
    let (search, [all, apart]) = in_parallel(a, |_| {
        let search = Neighborhoods::new(&points, &sample, radius);
        let per_cell = search.probe();
        Ok((search, per_cell))
    })?;
    let [fewest, most] = a.points("limits")?[0];
    if all > most {
        Ok(list!(too_many = all))
    } else if apart < fewest {
        Ok(list!(too_few = apart))
    } else {
        answer(search)
    }
}

/// Asks Linux to back a fresh vector with large pages, which saves most of the time of first filling it.
fn prefer_large_pages<T>(values: &mut [T]) -> &mut [T] {
    #[cfg(target_os = "linux")]
    {
        const LARGE_PAGE: usize = 2 << 20;
        let skipped = values.as_ptr().cast::<u8>().align_offset(LARGE_PAGE);
        if let Some(len) = size_of_val(values).checked_sub(skipped) {
            // SAFETY: the range lies within `values`, and this advice changes no content.
            unsafe {
                let start = values.as_mut_ptr().byte_add(skipped).cast();
                libc::madvise(start, len - len % LARGE_PAGE, libc::MADV_HUGEPAGE);
            }
        }
    }
    values
}

#[extendr]
fn rust_edges(arguments: List) -> List {
    respond(arguments, |a| {
        with_search(a, |search| {
            let counts = in_parallel(a, |_| Ok(search.edge_counts()))?;
            let n_rows: usize = counts.iter().sum();
            // R collects all its garbage each time that its heap must grow. Asking once for room for
            // the whole table, which is never touched, saves doing so for nearly every column.
            let n_columns = 7 + a.value::<usize>("n_more_columns")?;
            drop(Robj::alloc_vector(REALSXP, n_rows * n_columns));
            let mut from = Robj::alloc_vector(INTSXP, n_rows);
            let mut numbers: [Robj; 6] =
                std::array::from_fn(|_| Robj::alloc_vector(REALSXP, n_rows));
            let table = EdgeColumns {
                from: prefer_large_pages(from.as_integer_slice_mut().unwrap_or_default()),
                numbers: numbers.each_mut().map(|column| {
                    prefer_large_pages(column.as_real_slice_mut().unwrap_or_default())
                }),
            };
            in_parallel(a, |_| {
                search.write_edges(0..counts.len(), &counts, table);
                Ok(())
            })?;
            let counts: Vec<i32> = counts.iter().map(|&count| count as i32).collect();
            Ok(list!(rows_per_cell = counts, from = from, numbers = List::from_values(numbers)))
        })
    })
}

#[extendr]
fn rust_links(arguments: List) -> List {
    respond(arguments, |a| {
        with_search(a, |search| {
            let cells = a.indices("cells")?;
            let (mut counts, mut neighbors, mut distances) = (Vec::new(), Vec::new(), Vec::new());
            let mut buffer = Vec::new();
            for cell in cells {
                let found = search.around(cell, &mut buffer);
                counts.push(found.len() as i32);
                neighbors.extend(found.iter().map(|neighbor| neighbor.cell as i32 + 1));
                distances.extend(found.iter().map(|neighbor| neighbor.squared_distance.sqrt()));
            }
            let weights =
                Doubles::from_values(distances.iter().map(|&distance| search.weight(distance)));
            Ok(list!(
                per_cell = counts,
                neighbor = neighbors,
                distance = distances,
                weight = weights
            ))
        })
    })
}

// The slots of a sparse matrix of `cells` x all cells, with an entry for each neighbor of another
// type: its distance in `unit`s, or without a unit its weight.
#[extendr]
fn rust_foreign_neighbors(arguments: List) -> List {
    respond(arguments, |a| {
        with_search(a, |search| {
            let (cells, types) = (a.indices("cells")?, a.indices("types")?);
            let unit: Option<f64> = a.optional("unit", Arguments::value)?;
            let mut next = vec![0; types.len() + 1];
            search.visit_foreign(&cells, &types, |_, neighbor, _| next[neighbor + 1] += 1);
            (0..types.len()).for_each(|cell| next[cell + 1] += next[cell]);
            let n_entries: usize = next[types.len()];
            if i32::try_from(n_entries).is_err() {
                return Err(Error::Invalid("One cell type has over 2^31 neighbors.".into()));
            }
            let starts = Integers::from_values(next.iter().map(|&start| start as i32));
            let mut rows = Robj::alloc_vector(INTSXP, n_entries);
            let mut values = Robj::alloc_vector(REALSXP, n_entries);
            let row_slots = rows.as_integer_slice_mut().unwrap_or_default();
            let value_slots = values.as_real_slice_mut().unwrap_or_default();
            search.visit_foreign(&cells, &types, |row, neighbor, distance| {
                row_slots[next[neighbor]] = row as i32;
                value_slots[next[neighbor]] =
                    unit.map_or_else(|| search.weight(distance), |unit| distance / unit);
                next[neighbor] += 1;
            });
            Ok(list!(starts = starts, rows = rows, values = values))
        })
    })
}

#[extendr]
fn rust_count_neighbors(arguments: List) -> List {
    respond(arguments, |a| {
        with_search(a, |search| {
            let amounts = a.doubles("amounts")?;
            Ok(list!(count = in_parallel(a, |_| Ok(search.count(amounts)))?))
        })
    })
}

#[extendr]
fn rust_find_niches(arguments: List) -> List {
    respond(arguments, |a| {
        with_search(a, |search| {
            let (types, n_types, k) = (a.indices("types")?, a.value("n_types")?, a.value("k")?);
            let content = match a.doubles("proportions")? {
                [] => Content::Labels(&types),
                proportions => Content::Proportions(proportions),
            };
            let niches = in_parallel(a, |_| Ok(find_niches(&search, content, n_types, k)))?;
            // R reads a code past the last niche as missing.
            let niche = from_one(niches.niche.iter().map(|niche| niche.unwrap_or(k)));
            Ok(list!(niche = niche, composition = niches.composition.concat()))
        })
    })
}

#[extendr]
fn rust_overlap(arguments: List) -> List {
    respond(arguments, |a| {
        let (counts, columns, types) =
            (a.sparse("counts")?, a.indices("columns")?, a.indices("types")?);
        let cells = Cells {
            columns: &columns,
            scale: a.doubles("scale")?,
            types: &types,
            n_types: a.value("n_types")?,
        };
        let answer = |adjacency: Adjacency| {
            let means = in_parallel(a, |_| Ok(overlap(counts, &cells, &adjacency)))?;
            Ok(list!(
                own = means.own_mean,
                neighbor = means.neighbor_mean,
                neighbors_per_cell = means.neighbors_per_cell
            ))
        };
        match a.optional("adjacency", Arguments::sparse)? {
            Some(matrix) => answer(Adjacency::Matrix(matrix)),
            None => with_search(a, |search| answer(Adjacency::Radius(search))),
        }
    })
}

extendr_module! {
    mod neighbors;
    fn rust_edges;
    fn rust_links;
    fn rust_foreign_neighbors;
    fn rust_count_neighbors;
    fn rust_find_niches;
    fn rust_overlap;
}
