/// A seeded source of numbers.
pub struct Dice(pub u64);

impl Dice {
    /// A number from 0 up to `bound`, which is left out.
    pub fn below(&mut self, bound: usize) -> usize {
        self.0 =
            self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) as usize % bound
    }

    /// A length whose order of magnitude is as likely as any other.
    pub fn length(&mut self, longest: usize) -> usize {
        let bits = 1 + self.below(longest.ilog2() as usize + 1);
        (1 + self.below(1 << bits)).min(longest)
    }
}
