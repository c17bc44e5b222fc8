//! Tests projects in Ruby.
