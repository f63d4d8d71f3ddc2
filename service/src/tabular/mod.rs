//! Reads a table as people save it: CSV with any usual delimiter and encoding, gzipped or not, or a workbook's sheet.
//!
//! Imports and the roster both read their files through this module, and each gives the columns their meaning. What an
//! import calls for each of millions of rows is `#[inline]`, because a release optimises this crate for size and the
//! importing crate for speed.

pub mod cell;
pub mod date;
pub mod input;
pub mod number;
mod number_format;
pub mod rows;
mod workbook;
