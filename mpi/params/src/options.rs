//! The MCA parameters that stand for options of `mpirun`, as in Open MPI.
//!
//! They let a variable or a parameter file give an option a default. `mpirun` alone reads them, and
//! checks each value as it would the option's.

use crate::Declaration;

/// A parameter that stands for an option.
#[derive(Clone, Copy, Debug)]
pub struct OptionParameter {
    /// Its name and help.
    pub declaration: Declaration,
    /// The option. If it ends in `=`, the parameter's value follows. Otherwise the parameter is a
    /// boolean, which says whether the option is given.
    pub option: &'static str,
}

macro_rules! options {
    ($($name:ident: $option:literal $($value:ident)?;)+) => {
        /// Every parameter that stands for an option.
        pub const OPTIONS: &[OptionParameter] = &[$(OptionParameter {
            declaration: Declaration {
                name: stringify!($name),
                kind: if matches!($option.as_bytes(), [.., b'=']) { "text" } else { "boolean" },
                default: "",
                help: concat!("Stands for mpirun's ", $option, $(stringify!($value),)? "."),
            },
            option: $option,
        },)+];
    };
}

options! {
    hwloc_base_bind_to_core: "--bind-to-core";
    hwloc_base_bind_to_socket: "--bind-to-socket";
    hwloc_base_binding_policy: "--bind-to=" UNIT;
    hwloc_base_cpu_set: "--cpu-set=" CORES;
    hwloc_base_report_bindings: "--report-bindings";
    hwloc_base_slot_list: "--slot-list=" CORES;
    hwloc_base_use_hwthreads_as_cpus: "--use-hwthread-cpus";
    mpi_paffinity_alone: "--bind-to-core";
    orte_abort_on_non_zero_status: "--abort-on-non-zero-status=" BOOLEAN;
    orte_default_hostfile: "--default-hostfile=" FILE;
    orte_display_alloc: "--display-allocation";
    orte_do_not_launch: "--do-not-launch";
    orte_launch_agent: "--launch-agent=" COMMAND;
    orte_max_vm_size: "--max-vm-size=" N;
    orte_output_filename: "--output-filename=" FILE;
    orte_report_child_jobs_separately: "--report-child-jobs-separately";
    orte_report_launch_progress: "--verbose";
    orte_tag_output: "--tag-output";
    orte_timestamp_output: "--timestamp-output";
    orte_tmpdir_base: "--tmpdir=" DIR;
    orte_xml_file: "--xml-file=" FILE;
    orte_xml_output: "--xml";
    orte_xterm: "--xterm=" RANKS;
    rmaps_base_bycore: "--bycore";
    rmaps_base_bynode: "--bynode";
    rmaps_base_byslot: "--byslot";
    rmaps_base_cpus_per_proc: "--cpus-per-proc=" N;
    rmaps_base_display_devel_map: "--display-devel-map";
    rmaps_base_display_map: "--display-map";
    rmaps_base_loadbalance: "--loadbalance";
    rmaps_base_mapping_policy: "--map-by=" POLICY;
    rmaps_base_no_oversubscribe: "--nooversubscribe";
    rmaps_base_no_schedule_local: "--nolocal";
    rmaps_base_oversubscribe: "--oversubscribe";
    rmaps_base_ranking_policy: "--rank-by=" POLICY;
    rmaps_ppr_n_pernode: "--npernode=" N;
    rmaps_ppr_n_persocket: "--npersocket=" N;
    rmaps_ppr_pattern: "--ppr=" PATTERN;
    rmaps_ppr_pernode: "--pernode";
    rmaps_rank_file_path: "--rankfile=" FILE;
}
