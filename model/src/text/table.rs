//! Tables for a terminal.

use comfy_table::{CellAlignment, Table, presets};

/// The line above any table whose figures are simulated.
pub const SIMULATED_NOTICE: &str = "SIMULATED: figures here come from the simulator, not from real GPUs.\n";

/// Lays out a table without borders. `right_aligned` has the indexes of the columns to align on the right.
pub fn layout(header: Vec<String>, rows: Vec<Vec<String>>, right_aligned: impl IntoIterator<Item = usize>) -> String {
    let right_aligned: Vec<usize> = right_aligned.into_iter().collect();
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header).add_rows(rows);
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 2));
        if right_aligned.contains(&index) {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.trim_fmt()
}
