//! Open MPI's parameters that k2mpi does not have.
//!
//! Each list has spaces between its names, and a final `*` stands for any ending. Only frameworks
//! and components that k2mpi lacks get a `*`, so that a typo in one of k2mpi's names is still caught.

/// Parameters that tune or trace what k2mpi does not have. They are accepted without a warning.
pub const IGNORED: &str = "\
    allocator* bml* btl_base_warn_component_unused btl_hlink_rx_thread btl_mx_* btl_ofi_* \
    btl_openib_* btl_self_* btl_sm_eager_limit btl_sm_fifo_size btl_sm_free_list_* \
    btl_sm_max_send_size btl_sm_num_fifos btl_sm_use_knem btl_smcuda_* \
    btl_srio_pdsp_credit_period btl_tcp_disable_family btl_tcp_eager_limit \
    btl_tcp_endpoint_cache btl_tcp_free_list_* btl_tcp_links btl_tcp_max_send_size \
    btl_tcp_port_min_v6 btl_tcp_port_range_v6 btl_tcp_rcvbuf btl_tcp_rndv_eager_limit \
    btl_tcp_sndbuf btl_udapl_* btl_usnic_* btl_vader_* carto* coll_basic_* \
    coll_fca_* coll_hcoll_* coll_inter_* coll_libnbc_* coll_ml_* coll_self_* coll_sync_* crs* \
    errmgr* ess* fbtl* fcoll* filem* grpcomm* hwloc_base_mem_* io io_* iof* \
    mca_base_component_show_load_errors mca_component_show_load_errors mca_verbose memory* \
    mpi_abort_print_stack mpi_keep_peer_hostnames mpi_leave_pinned* mpi_param_check \
    mpi_preconnect_* mpi_warn_on_fork mpool* mtl* notifier* odls_base_verbose oob* \
    opal_cuda_support opal_event_include opal_if_do_not_resolve opal_set_max_sys_limits \
    opal_warn_on_missing_libcuda orte_app_num orte_base_help_aggregate orte_base_user_debugger \
    orte_debug* orte_enable_recovery orte_ess_* orte_execute_quiet orte_forward_job_control \
    orte_hetero_* orte_keep_fqdn_hostnames orte_leave_session_attached orte_max_restarts \
    orte_no_session_dirs orte_num_nodes orte_use_regexp osc osc_base_* osc_pt2pt_* osc_rdma_* \
    plm_base_verbose plm_rsh_assume_same_shell plm_rsh_disable_qrsh plm_rsh_num_concurrent \
    pml pml_base_* pml_cm_* pml_ob1_* pml_ucx_* pubsub* ras_base_verbose ras_gridengine_* rcache* \
    rmaps_base_verbose rml* routed routed_base_* sharedfp* shmem* state_* vprotocol*";

/// Parameters that would change what a job does, each with what to use instead.
const UNSUPPORTED: [(&str, &str); 7] = [
    ("btl_hlink_eager_limit btl_srio_eager_limit", "set btl_fabric_eager_limit"),
    ("coll_tuned_dynamic_rules_filename", "force algorithms with coll_bcast_algorithm and its kin"),
    ("mpi_abort_delay", "run the ranks under gdb"),
    ("mpi_show_mca_params*", "run `ompi_info --param all`"),
    ("orte_allowed_exit_without_sync", "call MPI_Finalize in every rank"),
    ("orte_set_default_slots", "give each host slots=N in the hostfile"),
    ("rmaps_lama_*", "use --map-by, --rank-by and --bind-to, or a rankfile"),
];

fn is_among(name: &str, list: &str) -> bool {
    list.split(' ').any(|it| it.strip_suffix('*').map_or(it == name, |it| name.starts_with(it)))
}

/// Whether `name` is one of [`IGNORED`].
pub fn is_ignored(name: &str) -> bool {
    is_among(name, IGNORED)
}

/// What to do instead of setting `name`, if k2mpi cannot honour that parameter.
pub(crate) fn advice(name: &str) -> Option<&'static str> {
    UNSUPPORTED.iter().find(|(names, _)| is_among(name, names)).map(|&(_, advice)| advice)
}
