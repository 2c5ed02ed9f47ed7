//! A column's values as people read them.

use crate::analysis::table::{Column, ColumnType, Value};
use crate::model::Nanos;
use crate::text::{millis, percent, printable, rate, size};

#[derive(Clone, Copy)]
pub enum TimeUnit {
    Micros,
    Millis,
}

pub fn of(column: &Column, unit: TimeUnit) -> Vec<String> {
    column.values().iter().map(|value| cell(value, column.column_type(), unit)).collect()
}

fn cell(value: &Value, column_type: ColumnType, unit: TimeUnit) -> String {
    match (value, column_type) {
        (Value::Missing, _) => "-".into(),
        (Value::Text(text), _) => printable(text).into_owned(),
        (&Value::Integer(bytes), ColumnType::Bytes) => size(bytes),
        (Value::Integer(number), _) => number.to_string(),
        (&Value::Nanoseconds(time), _) => match unit {
            TimeUnit::Micros => format!("{:.1}", Nanos::new(time).as_micros()),
            TimeUnit::Millis => millis(Nanos::new(time)),
        },
        (&Value::Real(share), ColumnType::Share) => percent(share),
        (&Value::Real(gb_per_s), ColumnType::Rate) => rate(Some(gb_per_s)),
        (Value::Real(number), _) => format!("{number:.1}"),
        (&Value::Flag(flag), _) => if flag { "yes" } else { "no" }.into(),
    }
}
