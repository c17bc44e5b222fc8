//! The grammar of shell scripts. They get tripwires, and no mutants or plants.

use crate::grammar::{Grammar, MutationRules, Placement, TripwireRules};

pub(crate) const SHELL: Grammar = Grammar {
    name: "shell",
    language: || tree_sitter_bash::LANGUAGE.into(),
    is_interpreter: |word| matches!(word, "sh" | "bash"),
    functions: &["function_definition"],
    blocks: &["compound_statement"],
    tripwire: TripwireRules {
        statement: |mark| format!(" /bin/mkdir -p '{mark}';"),
        placement: Placement::BeforeStatement,
        preamble: &["comment"],
        is_safe_place: |_, _| true,
        support: |_| None,
    },
    mutations: MutationRules::NONE,
    plants: &[],
    function_decoy: None,
    end_of_code: None,
    inline_tests: None,
    syntax_check: None,
    can_empty_tests: false,
    #[cfg(test)]
    sample: crate::conformance::GrammarSample {
        function: "f() {\nBODY\n}\n",
        statement: "[ 1 -lt 2 ] && true",
        mutations: "",
        plants: &[],
    },
};

/// Returns the parts of the command `a && b && c`. A command of any other form is one part.
pub fn split_shell_chain(command: &str) -> Vec<&str> {
    let whole = vec![command.trim()];
    let Some(source) = SHELL.parse(command.as_bytes()) else {
        return whole;
    };
    if source.has_error() || source.root().child_count() != 1 {
        return whole;
    }
    let Some(mut node) = source.root().named_child(0) else {
        return whole;
    };
    let mut parts = Vec::new();
    while node.kind() == "list"
        && let (Some(left), Some(operator), Some(right)) = (node.child(0), node.child(1), node.child(2))
        && operator.kind() == "&&"
    {
        parts.push(&command[right.start_byte()..node.end_byte()]);
        node = left;
    }
    parts.push(&command[node.byte_range()]);
    parts.reverse();
    parts
}
