! Counts the threads of all ranks, by way of a file and a random number, which need libgfortran.
program count_threads
  use mpi
  implicit none
  integer :: threads, provided, ierror, unit
  real :: fraction
  call MPI_Init_thread(MPI_THREAD_FUNNELED, provided, ierror)
  call random_number(fraction)
  threads = int(fraction)
  !$omp parallel num_threads(3) reduction(+ : threads)
  threads = threads + 1
  !$omp end parallel
  open (newunit=unit, status='scratch')
  write (unit, *) threads
  rewind (unit)
  read (unit, *) threads
  call MPI_Allreduce(MPI_IN_PLACE, threads, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, ierror)
  print '(i0, a)', threads, ' threads'
  call MPI_Finalize(ierror)
end program
