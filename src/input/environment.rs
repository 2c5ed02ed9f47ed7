//! The rank that a launcher put in a process's environment.
//!
//! An environment may hold secrets, so only these numbers are taken from it.

/// The variables of the rank and of the job's size. An inner launcher comes before one that may
/// have started it, as Slurm starts torchrun.
const LAUNCHERS: [(&str, &str); 5] = [
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("PMIX_RANK", "PMIX_SIZE"),
    ("SLURM_PROCID", "SLURM_NTASKS"),
];

#[derive(Clone, Copy, Default)]
pub struct Environment {
    ranks: [Option<u32>; LAUNCHERS.len()],
    sizes: [Option<u32>; LAUNCHERS.len()],
}

impl Environment {
    pub fn note(&mut self, key: &str, value: &str) {
        let Ok(number) = value.trim().trim_matches('"').parse() else { return };
        for (index, (rank_key, size_key)) in LAUNCHERS.into_iter().enumerate() {
            if key == rank_key {
                self.ranks[index].get_or_insert(number);
            } else if key == size_key {
                self.sizes[index].get_or_insert(number);
            }
        }
    }

    /// The rank, and the size of the job if the same launcher gives it.
    pub fn place(&self) -> Option<(u32, Option<u32>)> {
        let index = self.ranks.iter().position(Option::is_some)?;
        let rank = self.ranks[index]?;
        Some((rank, self.sizes[index].filter(|&size| rank < size)))
    }
}
