//! Standard input and output.

use k2mpi_tests::Sandbox;

use super::{in_namespaces, pretend_hosts, with_actor};

#[test]
fn lines_arrive_whole_however_they_were_written() {
    let sandbox = Sandbox::new();
    pretend_hosts(&sandbox, "");
    sandbox.write(
        "write",
        r#"long=$(head -c 200000 /dev/zero | tr '\0' $OMPI_COMM_WORLD_RANK)
           for _ in 1 2 3 4 5; do printf %s $long; sleep 0.01; echo $long; echo $long$long >&2; done"#,
    );
    let job = sandbox.run("mpirun -np 4 -host localhost,far sh write 2>&1 | cat").succeeds();
    let lines: Vec<_> = (0..40).map(|line| (line / 10).to_string().repeat(400_000)).collect();
    assert!(job.sorted_lines() == lines);
}

#[test]
fn a_last_line_without_a_newline_is_kept_and_not_run_into_another() {
    let sandbox = Sandbox::new();
    assert_eq!(sandbox.run("mpirun -np 1 printf a").succeeds().stdout, "a");
    assert_eq!(sandbox.run("mpirun -np 3 printf a").succeeds().stdout, "a\na\na");
}

#[test]
fn a_lone_rank_can_prompt() {
    let sandbox = Sandbox::new();
    sandbox.spawn_until("mpirun -np 1 sh -c 'printf name:; sleep 600'", "name:", 1);
}

#[test]
fn a_c_program_shows_its_lines_without_flushing() {
    let sandbox = with_actor();
    sandbox.spawn_until("mpirun -np 2 ./actor init say hang", "of 2", 2);
}

#[test]
fn a_line_outlives_a_crash_in_any_language() {
    let crash = "import os; print('last words'); os.kill(os.getpid(), 9)";
    Sandbox::new()
        .run(format!(r#"mpirun -np 1 /usr/bin/python3 -c "{crash}""#))
        .exits_with(137)
        .prints("last words\n");
    with_actor().run("mpirun -np 1 ./actor status raise=9").exits_with(137).prints("ctxt_switches");
}

#[test]
fn every_byte_passes_unchanged() {
    let sandbox = Sandbox::new();
    sandbox.run("head -c 3000001 /dev/urandom >data; mpirun -np 1 cat data | cmp data").succeeds();
    sandbox.run("mpirun -np 1 cat data : -np 1 true | cmp data").succeeds();
}

#[test]
fn a_line_outlives_a_crash_behind_a_pipe_or_a_redirection() {
    let sandbox = with_actor();
    for redirection in [">log", "| cat >log"] {
        let job =
            sandbox.run(format!("mpirun -np 1 sh -c './actor init say raise=9 {redirection}'"));
        job.fails_with("without calling MPI_Finalize");
        assert!(sandbox.read("log").starts_with("rank 0 of 1"), "{redirection}");
    }
}

#[test]
fn ranks_beyond_the_last_pseudo_terminal_get_pipes_and_still_show_their_lines() {
    let sandbox = with_actor();
    let script = "mount -t devpts -o newinstance,ptmxmode=600,max=2 none /dev/pts
        mount --bind /dev/pts/ptmx /dev/ptmx
        mpirun -np 3 sh -c 'test -t 1 && echo terminal || echo pipe'
        mpirun -np 3 ./actor init 2:say 2:raise=9 hang";
    assert_eq!(
        in_namespaces(&sandbox, "--mount", script).exits_with(137).sorted_lines(),
        [
            "pipe",
            &format!("rank 2 of 3, program 0, on {}", super::this_host()),
            "terminal",
            "terminal"
        ]
    );
}

#[test]
fn a_progress_bar_shows_at_once_and_is_not_run_into_another_ranks_line() {
    for (bar, other) in [("", ""), (">&2", ""), ("", ">&2")] {
        let sandbox = Sandbox::new();
        let see = "see() { until grep -qs $1 screen; do sleep 0.02; done; }";
        let bar =
            format!(r"{{ printf '\r10%%'; see whole; printf '\r20%%\r'; see again; echo; }} {bar}");
        let other = format!("{{ see 10; echo whole; see 20; echo again; }} {other}");
        sandbox.write("bar", format!("{see}\n{bar}"));
        sandbox.write("other", format!("{see}\n{other}"));
        sandbox.run("mpirun -np 1 sh bar : -np 1 sh other >screen 2>&1").succeeds();
        assert_eq!(sandbox.read("screen"), "\r10%\nwhole\n\r20%\r\nagain\n");
    }
}

#[test]
fn a_progress_bar_keeps_its_tag() {
    let job = Sandbox::new().run(r"mpirun -np 1 --tag-output printf '1\r2\r\n'").succeeds();
    assert_eq!(job.stdout, "[1,0]<stdout>:1\r[1,0]<stdout>:2\r\n");
}

#[test]
fn input_reaches_one_rank_intact_here_or_down_the_tree() {
    let sandbox = Sandbox::new();
    pretend_hosts(&sandbox, "");
    sandbox.run("head -c 20000001 /dev/urandom >data").succeeds();
    for (options, reader) in [("", 0), ("--stdin 2 -host a,b,c --mca routed_radix 1", 2)] {
        let keep = "sh -c 'cat >got.$OMPI_COMM_WORLD_RANK'";
        sandbox.run(format!("cat data | mpirun -np 3 {options} {keep}")).succeeds().quietly();
        sandbox.run(format!("cmp data got.{reader} && cat got.* | cmp data")).succeeds();
    }
    sandbox.run("mpirun -np 1 cat <data | cmp data").succeeds();
}

#[test]
fn input_that_nobody_reads_holds_nothing_up() {
    let sandbox = Sandbox::new();
    assert_eq!(sandbox.run("mpirun -np 2 head -c 1 </dev/zero").succeeds().stdout, "\0");
    assert_eq!(sandbox.run("mpirun -np 2 cat <&-").succeeds().stdout, "");
    assert_eq!(
        sandbox.run("{ mpirun --stdin none -np 1 cat; echo then; cat; } <<<left").succeeds().stdout,
        "then\nleft\n"
    );
}

#[test]
fn output_can_be_tagged_merged_or_filed() {
    let (sandbox, program) = (Sandbox::new(), "sh -c 'echo a; echo b; echo c >&2'");
    let job = sandbox
        .run(format!("mpirun -np 2 --tag-output {program}"))
        .succeeds()
        .says("[1,1]<stderr>:c\n");
    assert_eq!(
        job.sorted_lines(),
        ["[1,0]<stdout>:a", "[1,0]<stdout>:b", "[1,1]<stdout>:a", "[1,1]<stdout>:b"]
    );
    sandbox
        .run(format!("mpirun -np 1 --merge-stderr-to-stdout {program}"))
        .succeeds()
        .prints("c\n")
        .quietly();

    let job = sandbox
        .run("mpirun -np 11 --output-filename logs/out printenv OMPI_COMM_WORLD_RANK")
        .succeeds();
    assert_eq!(
        [&*job.stdout, &sandbox.read("logs/out.07"), &sandbox.read("logs/out.10")],
        ["", "7\n", "10\n"]
    );
    sandbox
        .run("mpirun --output-filename /dev/null/out true")
        .fails_with("cannot create /dev/null/out");
}

#[test]
fn output_that_cannot_be_delivered_ends_the_job() {
    let sandbox = Sandbox::new();
    assert_eq!(sandbox.run("mpirun -np 2 yes | head -1").exits_with(141).quietly().stdout, "y\n");
    sandbox
        .run("mpirun -np 2 echo lost >/dev/full")
        .fails_with("cannot write the job's output: No space left");
}

#[test]
fn a_stalled_reader_costs_bounded_memory_and_does_not_stop_the_time_limit() {
    let sandbox = Sandbox::new();
    let job = "(ulimit -v 200000; mpirun --timeout 1 -np 2 yes; echo $? >status)";
    sandbox
        .run(format!("{job} | until [ -s status ]; do sleep 0.1; done"))
        .succeeds()
        .says("time limit");
    assert_eq!(sandbox.read("status"), "110\n");
}

#[test]
fn at_a_terminal_a_prompt_shows_and_ctrl_c_ends_the_job() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "ask",
        "[ $OMPI_COMM_WORLD_RANK = 0 ] && printf name: && read -r name && echo hi $name; sleep 600",
    );
    let user = r"see() { until grep -qs $1 screen; do sleep 0.05; done; }; see name:; echo K2; see hi; printf '\3'; see SIGINT";
    let terminal = "SHELL=/bin/bash script -qec 'mpirun -np 2 sh ask' /dev/null >screen";
    sandbox.run(format!("({user}) | {terminal}")).exits_with(130);
    let screen = sandbox.read("screen");
    assert!(screen.starts_with("name:K2\r\nhi K2\r\n"), "{screen}");
}
