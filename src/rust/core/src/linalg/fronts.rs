//! The plan of a multifrontal factorization, which depends on the pattern alone.
//!
//! A *front* is a dense matrix over a few columns that are eliminated together, and the rows below
//! them that they touch. What remains of those rows is added to the parent's front. Moving a value
//! between fronts costs as much as fifteen multiplications within one, so fronts are merged until
//! the work on their zeros outweighs that.

use std::ops::Range;

use super::tile::{SIDE, triangle};

/// The cost of a front, and of each entry that it passes on, in multiplications.
const FRONT_COST: f64 = 12_000.0;
const ENTRY_COST: f64 = 15.0;
/// A subtree is worth a thread above this many products of tiles, and there are at most so many.
const LEAST_TASK: usize = 20_000;
const MOST_TASKS: usize = 64;

/// Its rows are its own columns and then the rows below, each padded to whole tiles.
pub struct Front {
    /// The steps at which its own columns are eliminated.
    pub columns: Range<usize>,
    /// Its part of [`Plan::below`] and of [`Plan::in_parent`].
    pub below: Range<usize>,
    /// Its part of the factor, which has `min(i + 1, own_tiles)` tiles for each row `i` of tiles.
    pub factor: Range<usize>,
    pub parent: Option<usize>,
    /// Whether it comes before its siblings.
    pub is_first_child: bool,
    pub has_children: bool,
}

impl Front {
    #[inline(always)]
    pub fn own_tiles(&self) -> usize {
        self.columns.len().div_ceil(SIDE)
    }

    /// The rows of tiles.
    #[inline(always)]
    pub fn height(&self) -> usize {
        self.own_tiles() + self.below.len() / SIDE
    }

    /// Where row `row` of tiles starts in its part of the factor.
    #[inline(always)]
    pub fn row_start(&self, row: usize) -> usize {
        let within = row.min(self.own_tiles());
        triangle(within) + (row - within) * self.own_tiles()
    }
}

#[derive(Default)]
pub struct Plan {
    /// Each subtree is consecutive and ends with its root. The largest child comes first, so that
    /// few fronts are open at once.
    pub fronts: Vec<Front>,
    /// The steps of the rows below each front, increasing. The last is repeated to fill its tile.
    pub below: Vec<u32>,
    /// Where those rows lie in the parent's front.
    pub in_parent: Vec<u32>,
    /// The rows of tiles in the largest front.
    pub tallest: usize,
    /// Subtrees that threads may share out, in order.
    pub tasks: Vec<Range<usize>>,
}

/// A front in the making, with its indices in no order.
#[derive(Default)]
struct Draft {
    columns: Vec<u32>,
    below: Vec<u32>,
    children: Vec<Draft>,
    /// The multiplications that its columns would need without any zeros.
    needed: f64,
    /// The columns in its subtree.
    n_columns: usize,
}

/// The multiplications that eliminate `width` columns above `n_below` rows.
fn work(width: usize, n_below: usize) -> f64 {
    (((width + n_below) as f64).powi(3) - (n_below as f64).powi(3)) / 6.0
}

impl Draft {
    /// Whether to eliminate both in one front that has `n_below` rows below.
    fn gains_from(&self, other: &Self, n_below: usize) -> bool {
        let apart = |draft: &Self| work(draft.columns.len(), draft.below.len());
        let together = work(self.columns.len() + other.columns.len(), n_below);
        let saved = FRONT_COST + ENTRY_COST * triangle(other.below.len()) as f64;
        // Counting the zeros of earlier merges too keeps many small losses from adding up.
        together - self.needed - other.needed < saved
            || together - apart(self) - apart(other) < 0.02 * saved
    }

    /// The columns of `other` come first.
    fn absorb(&mut self, mut other: Self) {
        other.columns.append(&mut self.columns);
        if other.children.len() > self.children.len() {
            std::mem::swap(&mut other.children, &mut self.children);
        }
        self.children.append(&mut other.children);
        self.columns = other.columns;
        self.needed += other.needed;
    }
}

/// Lists each index once.
struct Union {
    seen_in: Vec<usize>,
    round: usize,
}

impl Union {
    fn of<'a>(&mut self, lists: impl Iterator<Item = &'a [u32]>, except: u32) -> Vec<u32> {
        self.round += 1;
        self.seen_in[except as usize] = self.round;
        let mut union = Vec::new();
        for list in lists {
            union.reserve(list.len());
            union.extend(list.iter().filter(|&&index| {
                std::mem::replace(&mut self.seen_in[index as usize], self.round) != self.round
            }));
        }
        union
    }
}

/// The roots of the tree of fronts, for eliminating the columns in order.
fn draft<'a>(size: usize, rows_of: impl Fn(usize) -> &'a [u32]) -> Vec<Draft> {
    let mut waiting: Vec<Vec<Draft>> = (0..=size).map(|_| Vec::new()).collect();
    let mut union = Union { seen_in: vec![0; size], round: 0 };
    for column in 0..size {
        let mut children = std::mem::take(&mut waiting[column]);
        let lists = children.iter().map(|child| &child.below[..]).chain([rows_of(column)]);
        let below = union.of(lists, column as u32);
        let mut front = Draft {
            columns: vec![column as u32],
            needed: work(1, below.len()),
            n_columns: 1 + children.iter().map(|child| child.n_columns).sum::<usize>(),
            children: Vec::new(),
            below,
        };
        children.sort_by_key(|child| std::cmp::Reverse(child.below.len()));
        let mut kept: Vec<Draft> = Vec::new();
        for child in children {
            if front.gains_from(&child, front.below.len()) {
                front.absorb(child);
                continue;
            }
            if let Some(sibling) = kept.last_mut() {
                let lists = [&sibling.below[..], &child.below[..]];
                let below = union.of(lists.into_iter(), child.columns[0]);
                if sibling.gains_from(&child, below.len()) {
                    sibling.n_columns += child.n_columns;
                    sibling.below = below;
                    sibling.absorb(child);
                    continue;
                }
            }
            kept.push(child);
        }
        front.children.append(&mut kept);
        let parent = front.below.iter().min().map_or(size, |&row| row as usize);
        waiting[parent].push(front);
    }
    waiting.pop().expect("the last list holds the roots")
}

impl Plan {
    /// `rows_of` gives the rows of a column of the lower triangle, in an order with little fill.
    /// Also returns the step of each column, in the order that keeps each front together.
    pub fn new<'a>(size: usize, rows_of: impl Fn(usize) -> &'a [u32]) -> (Self, Vec<u32>) {
        // Walking down from the roots, smallest child first, gives the fronts in reverse.
        let mut pending: Vec<_> =
            draft(size, rows_of).into_iter().map(|root| (root, None)).collect();
        let mut drafts = Vec::new();
        while let Some((mut draft, parent)) = pending.pop() {
            draft.children.sort_by_key(|child| std::cmp::Reverse(child.n_columns));
            pending.extend(draft.children.drain(..).map(|child| (child, Some(drafts.len()))));
            drafts.push((draft, parent));
        }
        let mut step_of = vec![0; size];
        let columns = drafts.iter().rev().flat_map(|(draft, _)| &draft.columns);
        columns.zip(0..).for_each(|(&column, step)| step_of[column as usize] = step);

        let mut plan = Self::default();
        let mut has_children = vec![false; drafts.len()];
        for (draft, parent) in drafts.into_iter().rev() {
            let mut below: Vec<u32> =
                draft.below.iter().map(|&row| step_of[row as usize]).collect();
            below.sort_unstable();
            below.resize(below.len().next_multiple_of(SIDE), below.last().copied().unwrap_or(0));
            let parent = parent.map(|reversed| has_children.len() - 1 - reversed);
            let (step, tile) = plan.fronts.last().map_or((0, 0), |f| (f.columns.end, f.factor.end));
            let mut front = Front {
                columns: step..step + draft.columns.len(),
                below: plan.below.len()..plan.below.len() + below.len(),
                factor: tile..tile,
                parent,
                is_first_child: parent
                    .is_some_and(|p| !std::mem::replace(&mut has_children[p], true)),
                has_children: has_children[plan.fronts.len()],
            };
            front.factor.end += front.row_start(front.height());
            plan.tallest = plan.tallest.max(front.height());
            plan.below.extend(below);
            plan.fronts.push(front);
        }
        let in_parent = plan.fronts.iter().flat_map(|front| {
            let (rows, plan) = (&plan.below[front.below.clone()], &plan);
            let parent = front.parent.map_or(front, |parent| &plan.fronts[parent]);
            rows.iter().map(move |&step| plan.row_in(parent, step))
        });
        plan.in_parent = in_parent.collect();
        plan.tasks = plan.find_tasks();
        (plan, step_of)
    }

    /// The row of `front` that is eliminated at `step`.
    fn row_in(&self, front: &Front, step: u32) -> u32 {
        if front.columns.contains(&(step as usize)) {
            return step - front.columns.start as u32;
        }
        let below = self.below[front.below.clone()].partition_point(|&other| other < step);
        (front.own_tiles() * SIDE + below) as u32
    }

    /// The largest subtrees that are a small share of the work, where that is worth a thread.
    fn find_tasks(&self) -> Vec<Range<usize>> {
        let products = |front: &Front| work(front.own_tiles(), front.below.len() / SIDE) as usize;
        let mut subtrees: Vec<(usize, usize)> = self.fronts.iter().map(products).zip(0..).collect();
        let total: usize = subtrees.iter().map(|subtree| subtree.0).sum();
        for (index, front) in self.fronts.iter().enumerate() {
            if let Some(parent) = front.parent {
                subtrees[parent].0 += subtrees[index].0;
                subtrees[parent].1 = subtrees[parent].1.min(subtrees[index].1);
            }
        }
        let largest = (8 * total / MOST_TASKS).max(LEAST_TASK);
        let is_task = |&index: &usize| {
            let parent = self.fronts[index].parent;
            (LEAST_TASK / 8..=largest).contains(&subtrees[index].0)
                && parent.is_some_and(|parent| subtrees[parent].0 > largest)
        };
        (0..self.fronts.len()).filter(is_task).map(|index| subtrees[index].1..index + 1).collect()
    }

    /// The tasks, if other threads could take some.
    pub fn shared_tasks(&self) -> &[Range<usize>] {
        if rayon::current_num_threads() > 1 { &self.tasks } else { &[] }
    }
}
