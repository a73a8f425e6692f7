! Array sections as buffers of `use mpi_f08`. Fortran's own assignments give each expected result.
! On 2 ranks.
program sections
  use mpi_f08
  implicit none
  type particle
    double precision :: x
    integer :: id
  end type
  type(MPI_Comm), parameter :: world = MPI_COMM_WORLD
  integer, asynchronous :: own(6, 5, 4), got(6, 5, 4)
  integer :: theirs(6, 5, 4), expected(6, 5, 4), rank, other, i
  type(MPI_Request) :: requests(2)

  call MPI_Init()
  call MPI_Comm_rank(world, rank)
  other = 1 - rank
  own = reshape([(1000 * rank + i, i = 1, size(own))], shape(own))
  theirs = own + 1000 * (other - rank)
  got = 0
  expected = 0
  if (.not. MPI_SUBARRAYS_SUPPORTED) error stop 'MPI_SUBARRAYS_SUPPORTED'
  call every_count
  call derived_datatypes
  call components
  call pointers
  call collectives
  call persistent
  call one_sided
  call packed_and_stored
  call refusals
  call MPI_Finalize()

contains

  ! Compares all of `got`, so that a write between a section's elements shows too.
  subroutine check(what)
    character(len=*), intent(in) :: what
    if (any(got /= expected)) error stop what
    got = 0
    expected = 0
  end subroutine

  subroutine every_count
    integer :: count, first(24)
    do count = 0, 24
      first = reshape(theirs(2:4, 5:1:-3, :), [24])
      first(count + 1:) = 0
      expected(6:1:-2, 2:5, 1:4:3) = reshape(first, [3, 4, 2])
      call MPI_Irecv(got(6:1:-2, 2:5, 1:4:3), count, MPI_INTEGER, other, 0, world, requests(1))
      call MPI_Send(own(2:4, 5:1:-3, :), count, MPI_INTEGER, other, 0, world)
      call MPI_Wait(requests(1), MPI_STATUS_IGNORE)
      call check('the first items of a section')
    end do
  end subroutine

  subroutine derived_datatypes
    type(MPI_Datatype) :: pairs
    type(MPI_Status) :: status
    integer :: copy(15), count
    call MPI_Type_vector(3, 2, 5, MPI_INTEGER, pairs)
    call MPI_Type_commit(pairs)
    call MPI_Sendrecv(own(1:3, :, 2), 1, pairs, other, 0, got(4, :, :), 20, MPI_INTEGER, other, 0, world, status)
    call MPI_Get_count(status, MPI_INTEGER, count)
    copy = reshape(theirs(1:3, :, 2), [15])
    expected(4, :, :) = reshape(copy([1, 2, 6, 7, 11, 12]), [5, 4], pad=[0])
    if (count /= 6) error stop 'the count of a short message'
    call check('a datatype with gaps')
  end subroutine

  subroutine components
    type(particle), asynchronous :: mine(5), new(5)
    type(MPI_Datatype) :: whole
    mine = [(particle(i, 10 * rank + i), i = 1, 5)]
    new = particle(-1, -1)
    call MPI_Irecv(new%id, 5, MPI_INTEGER, other, 0, world, requests(1))
    call MPI_Barrier(world)
    call MPI_Isend(mine%id, 5, MPI_INTEGER, other, 0, world, requests(2))
    call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE)
    if (any(new%id /= [(10 * other + i, i = 1, 5)] .or. nint(new%x) /= -1)) error stop 'a component'
    call MPI_Type_create_struct(2, [1, 1], [integer(MPI_ADDRESS_KIND) :: 0, 8], [MPI_REAL8, MPI_INTEGER], whole)
    call MPI_Type_commit(whole)
    call MPI_Sendrecv(mine(::2), 3, whole, other, 0, new(5:3:-1), 3, whole, other, 0, world, MPI_STATUS_IGNORE)
    if (any(nint(new%x) /= [-1, -1, 5, 3, 1])) error stop 'elements of a derived type'
  end subroutine

  subroutine pointers
    type, extends(particle) :: charged
      double precision :: charge
    end type
    type(particle), target :: mine(5), new(5)
    type(charged) :: ions(5)
    integer, pointer :: from(:), to(:)
    mine = [(particle(i, 10 * rank + i), i = 1, 5)]
    new = particle(-1, -1)
    from => mine%id
    to => new%id
    call through_dummies(from, to)
    if (any(new%id /= [12, 10 * other + [2, 3], -1, 16] .or. nint(new%x) /= -1)) error stop 'a pointer to a component'
    ions = [(charged(i, 10 * rank + i, rank), i = 1, 5)]
    call polymorphic(ions)
    if (any(ions%id /= [1, 2, 3, 4, 5] .or. nint(ions%charge) /= rank)) error stop 'a CLASS array'
  end subroutine

  ! gfortran passes such pointers on as they are, where it copies `mine%id`.
  subroutine through_dummies(from, to)
    integer, pointer :: from(:), to(:)
    call MPI_Sendrecv(from, 3, MPI_INTEGER, other, 0, to, 5, MPI_INTEGER, other, 0, world, MPI_STATUS_IGNORE)
    call MPI_Allreduce(from(::2), to(::4), 2, MPI_INTEGER, MPI_SUM, world)
  end subroutine

  subroutine polymorphic(particles)
    class(particle) :: particles(:)
    call MPI_Bcast(particles, 5 * storage_size(particle(0, 0)) / 8, MPI_BYTE, 0, world)
  end subroutine

  subroutine collectives
    integer, asynchronous :: counts(2), starts(2)
    logical :: is_done
    call MPI_Allreduce(own(1, :, :), got(2:5, :, 1), 20, MPI_INTEGER, MPI_SUM, world)
    expected(2:5, :, 1) = reshape(own(1, :, :) + theirs(1, :, :), [4, 5])
    call check('a reduction')

    got(3, :, 1) = rank + 1
    call MPI_Iallreduce(MPI_IN_PLACE, got(3, :, 1), 5, MPI_INTEGER, MPI_SUM, world, requests(1))
    is_done = .false.
    do while (.not. is_done)
      call MPI_Request_get_status(requests(1), is_done, MPI_STATUS_IGNORE)
    end do
    expected(3, :, 1) = 3
    call check('a reduction in place')
    call MPI_Wait(requests(1), MPI_STATUS_IGNORE)
    call check('a second look at a request')

    counts = 2
    starts = [3, 0]
    call MPI_Iallgatherv(own(1, 1, ::2), 2, MPI_INTEGER, got(1, :, 1), counts, starts, MPI_INTEGER, world, requests(1))
    got(1, 3, 1) = 77
    call MPI_Wait(requests(1), MPI_STATUS_IGNORE)
    expected(1, :, 1) = [1001, 1061, 77, 1, 61]
    call check('an element that a collective does not receive')

    if (rank == 0) call MPI_Gather(own, 3, MPI_INTEGER, got(:, 1, 1), 3, MPI_INTEGER, 0, world)
    if (rank == 1) call MPI_Gather(own, 3, MPI_INTEGER, got(1, 1:2, 1), 3, MPI_INTEGER, 0, world)
    if (rank == 0) expected(:, 1, 1) = [own(1:3, 1, 1), theirs(1:3, 1, 1)]
    call check('a short section that the rank does not use')
  end subroutine

  subroutine persistent
    integer, asynchronous :: terms(4)
    integer :: round
    call MPI_Allreduce_init(terms(::3), got(1, 1, 2:3), 2, MPI_INTEGER, MPI_SUM, world, MPI_INFO_NULL, requests(1))
    do round = 1, 3
      terms = [1, 0, 0, 2] * min(round, 2)
      call MPI_Start(requests(1))
      call MPI_Wait(requests(1), MPI_STATUS_IGNORE)
      expected(1, 1, 2:3) = [2, 4] * min(round, 2)
      call check('a persistent collective')
    end do
    call MPI_Request_free(requests(1))

    call MPI_Precv_init(got(2, :, :), 2, 10_MPI_COUNT_KIND, MPI_INTEGER, other, 0, world, MPI_INFO_NULL, requests(1))
    call MPI_Psend_init(own(1, :, 4:1:-1), 4, 5_MPI_COUNT_KIND, MPI_INTEGER, other, 0, world, MPI_INFO_NULL, requests(2))
    call MPI_Startall(2, requests)
    call MPI_Pready_range(0, 3, requests(2))
    call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE)
    expected(2, :, :) = theirs(1, :, 4:1:-1)
    call check('partitions')
  end subroutine

  subroutine one_sided
    integer, asynchronous :: exposed(5)
    type(MPI_Win) :: win
    exposed = 1
    call MPI_Win_create(exposed, 20_MPI_ADDRESS_KIND, 4, MPI_INFO_NULL, world, win)
    call MPI_Win_fence(assert=0, win=win)
    call MPI_Accumulate(own(1, :, 1), 5, MPI_INTEGER, other, 0_MPI_ADDRESS_KIND, 5, MPI_INTEGER, MPI_SUM, win)
    call MPI_Win_fence(0, win)
    call MPI_Get(got(2, :, 2), 5, MPI_INTEGER, other, 0_MPI_ADDRESS_KIND, 5, MPI_INTEGER, win)
    call MPI_Win_fence(0, win)
    call MPI_Win_free(win)
    expected(2, :, 2) = own(1, :, 1) + 1
    call check('one-sided access')
  end subroutine

  subroutine packed_and_stored
    integer(kind=MPI_ADDRESS_KIND) :: position
    integer :: packed(2, 5)
    type(MPI_File) :: file
    position = 0
    call MPI_Pack_external('external32', own(1, :, 1), 5, MPI_INTEGER, packed(1, :), 20_MPI_ADDRESS_KIND, position)
    position = 0
    call MPI_Unpack_external('external32', packed(1, :), 20_MPI_ADDRESS_KIND, position, got(1:5, 1, 1), 5, MPI_INTEGER)
    expected(1:5, 1, 1) = own(1, :, 1)
    call check('packing')

    call MPI_File_open(MPI_COMM_SELF, 'data' // achar(48 + rank), MPI_MODE_CREATE + MPI_MODE_RDWR, MPI_INFO_NULL, file)
    call MPI_File_write(file, own(1, :, 1), 5, MPI_INTEGER, MPI_STATUS_IGNORE)
    call MPI_File_read_at_all_begin(file, 0_MPI_OFFSET_KIND, got(3, :, 3), 5, MPI_INTEGER)
    call MPI_File_read_at_all_end(file, got(3, :, 3), MPI_STATUS_IGNORE)
    call MPI_File_close(file)
    expected(3, :, 3) = own(1, :, 1)
    call check('a file')
  end subroutine

  subroutine expect_refusal(code, cause)
    integer, intent(in) :: code
    character(len=*), intent(in) :: cause
    character(len=MPI_MAX_ERROR_STRING) :: text
    integer :: length
    call MPI_Error_string(code, text, length)
    if (index(text, cause) == 0) error stop cause
  end subroutine

  subroutine refusals
    type(MPI_Win) :: win
    integer :: code, position
    call MPI_Comm_set_errhandler(world, MPI_ERRORS_RETURN)
    call MPI_Send(own(1, :, 1), 6, MPI_INTEGER, other, 0, world, code)
    call expect_refusal(code, 'section of 20 bytes')
    call MPI_Bcast(got(1, :, 1), 6, MPI_INTEGER, 0, world, code)
    call expect_refusal(code, 'buffer is an array section of 20 bytes')
    call MPI_Iallreduce(own(1, :, 1), got, 6, MPI_INTEGER, MPI_SUM, world, requests(1), code)
    call expect_refusal(code, 'sendbuf is an array section of 20 bytes')
    call MPI_Allgather(own, 3, MPI_INTEGER, got(1, :, 1), 3, MPI_INTEGER, world, code)
    call expect_refusal(code, 'from byte 0 to 24')
    call MPI_Allgatherv(own, 2, MPI_INTEGER, got(1, :, 1), [2, 2], [0, 4], MPI_INTEGER, world, code)
    call expect_refusal(code, 'from byte 16 to 24')
    position = 0
    call MPI_Pack(own, 6, MPI_INTEGER, got(1, :, 1), 24, position, world, code)
    call expect_refusal(code, 'outbuf is an array section of 20 bytes')
    call MPI_Send(own(1, :, 1), 2, MPI_INTEGER8, other, 0, world, code)
    call expect_refusal(code, 'would span a gap')
    call MPI_Win_create(got(1, :, 1), 20_MPI_ADDRESS_KIND, 4, MPI_INFO_NULL, world, win, code)
    call expect_refusal(code, 'must be contiguous')
    call MPI_Psend_init(own(1:2, ::2, 1), 2, 3_MPI_COUNT_KIND, MPI_INTEGER, other, 0, world, MPI_INFO_NULL, requests(1), code)
    call expect_refusal(code, 'differ in shape')
  end subroutine
end program
