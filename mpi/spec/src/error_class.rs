//! Reads `errors.txt`, the one list of the error classes.

/// An error class, or one of the tool interface's error codes.
pub struct ErrorClass {
    /// Its number in the ABI.
    pub value: i32,
    /// Its C name, with `MPI_`.
    pub name: String,
    /// Its variant of the safe API's `Class`, if k2mpi itself raises it.
    pub variant: Option<&'static str>,
    /// What `MPI_Error_string` says of it.
    pub text: String,
}

/// Every class, in the order of their values.
pub fn error_classes() -> impl Iterator<Item = ErrorClass> {
    crate::lines(include_str!("../table/errors.txt")).map(|line| {
        let words: Vec<_> = line.split_whitespace().collect();
        ErrorClass {
            value: words[0].parse().expect("a row starts with its value"),
            name: format!("MPI_{}", words[1]),
            variant: Some(words[2]).filter(|&word| word != "-"),
            text: words[3..].join(" "),
        }
    })
}
