//! Typed, borrowed access to the named lists that R passes.

use extendr_api::deserializer::from_robj;
use extendr_api::prelude::*;
use serde::de::DeserializeOwned;
use smide_core::data::counts::SparseColumns;
use smide_core::error::{Error, Result};
use smide_core::spatial::Point;

/// A named R list. A `NULL` element counts as absent. A `dgCMatrix` arrives as a list of its slots.
pub struct Arguments {
    elements: Vec<(String, Robj)>,
    lists: Vec<(String, Arguments)>,
}

impl Arguments {
    pub fn new(list: List) -> Self {
        let mut arguments = Self { elements: Vec::new(), lists: Vec::new() };
        let mut names = list.names().into_iter().flatten();
        for value in list.values() {
            let name = names.next().unwrap_or_default().to_owned();
            if let Some(inner) = value.as_list() {
                arguments.lists.push((name.clone(), Self::new(inner)));
            }
            if !value.is_null() {
                arguments.elements.push((name, value));
            }
        }
        arguments
    }

    /// Reads an element that may be absent: `arguments.optional("offset", Arguments::doubles)`.
    pub fn optional<'a, T>(
        &'a self,
        name: &str,
        read: impl FnOnce(&'a Self, &str) -> Result<T>,
    ) -> Result<Option<T>> {
        self.element(name).ok().map(|_| read(self, name)).transpose()
    }

    /// A scalar or a list of options, through serde. Not for bulk data.
    pub fn value<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        from_robj(self.element(name)?).map_err(|cause| Error::Invalid(format!("`{name}`: {cause}")))
    }

    /// A double vector, or a matrix by column.
    pub fn doubles(&self, name: &str) -> Result<&[f64]> {
        self.element(name)?.as_real_slice().ok_or_else(|| mistyped(name, "a double vector"))
    }

    pub fn integers(&self, name: &str) -> Result<&[i32]> {
        self.element(name)?.as_integer_slice().ok_or_else(|| mistyped(name, "an integer vector"))
    }

    /// R's positions or factor codes, counted from zero.
    pub fn indices(&self, name: &str) -> Result<Vec<usize>> {
        let from_zero = |&index: &i32| (index > 0).then(|| index as usize - 1);
        let indices: Option<_> = self.integers(name)?.iter().map(from_zero).collect();
        indices.ok_or_else(|| mistyped(name, "positive whole numbers"))
    }

    /// The rows of a two-column matrix.
    pub fn points(&self, name: &str) -> Result<Vec<Point>> {
        let coordinates = self.doubles(name)?;
        let (x, y) = coordinates.split_at(coordinates.len() / 2);
        Ok(x.iter().zip(y).map(|(&x, &y)| [x, y]).collect())
    }

    /// What `sparse_slots()` returns in R.
    pub fn sparse(&self, name: &str) -> Result<SparseColumns<'_>> {
        let slots = self.list(name)?;
        Ok(SparseColumns {
            n_rows: slots.value("n_rows")?,
            starts: slots.integers("starts")?,
            rows: slots.integers("rows")?,
            values: slots.doubles("values")?,
        })
    }

    pub fn list(&self, name: &str) -> Result<&Self> {
        let found = self.lists.iter().find(|(key, _)| key == name);
        found.map(|(_, list)| list).ok_or_else(|| mistyped(name, "a list"))
    }

    /// The elements that are themselves lists, in order.
    pub fn lists(&self) -> impl Iterator<Item = &Self> {
        self.lists.iter().map(|(_, list)| list)
    }

    pub fn function(&self, name: &str) -> Result<Function> {
        self.element(name)?.as_function().ok_or_else(|| mistyped(name, "a function"))
    }

    fn element(&self, name: &str) -> Result<&Robj> {
        let found = self.elements.iter().find(|(key, _)| key == name);
        found.map(|(_, value)| value).ok_or_else(|| mistyped(name, "given"))
    }
}

fn mistyped(name: &str, expected: &str) -> Error {
    Error::Invalid(format!("`{name}` must be {expected}"))
}
