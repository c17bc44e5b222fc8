//! Tests small projects in each ecosystem, with each of its build tools and test runners.

mod c;
mod java;
mod php;
mod ruby;
mod shop;
