//! Reads `constants.txt`.

/// A named value of the ABI.
#[derive(Clone, Debug)]
pub struct Constant {
    /// Its name, with `MPI_`.
    pub name: String,
    /// Its C type.
    pub c_type: &'static str,
    /// Its value, which for a handle or a pointer is the number that is cast.
    pub value: i32,
}

/// Every constant, with those of one type together.
pub fn constants() -> Vec<Constant> {
    let mut all = Vec::new();
    let (mut c_type, mut value) = ("", 0);
    for mut line in crate::lines(include_str!("../table/constants.txt")) {
        if let Some(heading) = line.strip_prefix('[').and_then(|line| line.split_once(']')) {
            (c_type, line) = heading;
        }
        for word in line.split_whitespace() {
            if let Some(start) = number(word) {
                value = start;
            } else {
                all.extend(word.split('/').map(|name| Constant {
                    name: format!("MPI_{name}"),
                    c_type,
                    value,
                }));
                value += 1;
            }
        }
    }
    let ints = all.partition_point(|it| it.c_type == "int");
    let classes = crate::error_classes();
    all.splice(
        ints..ints,
        classes.map(|it| Constant { name: it.name, c_type: "int", value: it.value }),
    );
    all
}

fn number(word: &str) -> Option<i32> {
    word.strip_prefix("0x").map_or_else(|| word.parse(), |hex| i32::from_str_radix(hex, 16)).ok()
}
