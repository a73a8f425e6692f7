! What `use mpi_f08` adds to `use mpi`, but for array sections. On 2 ranks.
module callbacks
  use mpi_f08
  use, intrinsic :: iso_c_binding
  implicit none
  integer :: handled = MPI_SUCCESS

  ! A program's own type may hold handles.
  type grid
    type(MPI_Comm) :: comm = MPI_COMM_NULL
    type(MPI_Request), allocatable :: requests(:)
  end type

contains

  subroutine add_tens(invec, inoutvec, len, datatype)
    type(c_ptr), value :: invec, inoutvec
    integer(kind=MPI_COUNT_KIND) :: len
    type(MPI_Datatype) :: datatype
    integer, pointer :: left(:), right(:)
    call c_f_pointer(invec, left, [len])
    call c_f_pointer(inoutvec, right, [len])
    if (datatype == MPI_INTEGER) right = 10 * left + right
  end subroutine

  subroutine note(comm, error_code)
    type(MPI_Comm) :: comm
    integer :: error_code
    if (comm == MPI_COMM_SELF) call MPI_Error_class(error_code, handled)
  end subroutine

  subroutine add_state(userbuf, datatype, count, filebuf, position, extra_state, ierror)
    type(c_ptr), value :: userbuf, filebuf
    type(MPI_Datatype) :: datatype
    integer(kind=MPI_COUNT_KIND) :: count
    integer(kind=MPI_OFFSET_KIND) :: position
    integer(kind=MPI_ADDRESS_KIND) :: extra_state
    integer :: ierror
    integer, pointer :: items(:), stored(:)
    call c_f_pointer(userbuf, items, [position + count])
    call c_f_pointer(filebuf, stored, [count])
    stored = items(position + 1:) + int(extra_state)
    ierror = merge(MPI_SUCCESS, MPI_ERR_TYPE, datatype == MPI_INTEGER)
  end subroutine

  subroutine four_bytes(datatype, extent, extra_state, ierror)
    type(MPI_Datatype) :: datatype
    integer(kind=MPI_ADDRESS_KIND) :: extent, extra_state
    integer :: ierror
    extent = 4
    ierror = merge(MPI_SUCCESS, MPI_ERR_TYPE, datatype == MPI_INTEGER .and. extra_state == 10)
  end subroutine
end module

program f08
  use callbacks
  implicit none
  integer :: rank

  call MPI_Init()
  call MPI_Comm_rank(comm=MPI_COMM_WORLD, rank=rank)
  call handles
  call statuses
  call large_counts
  call errors
  call addresses
  call MPI_Finalize()

contains

  subroutine expect(condition, what)
    logical, intent(in) :: condition
    character(len=*), intent(in) :: what
    if (.not. condition) error stop what
  end subroutine

  subroutine handles
    class(grid), allocatable :: own
    integer(kind=MPI_ADDRESS_KIND) :: value
    integer :: key
    logical :: found
    allocate(own)
    call MPI_Comm_create_keyval(MPI_COMM_DUP_FN, MPI_COMM_NULL_DELETE_FN, key, 0_MPI_ADDRESS_KIND)
    call MPI_Comm_set_attr(MPI_COMM_WORLD, comm_keyval=key, attribute_val=7_MPI_ADDRESS_KIND)
    call MPI_Comm_dup(MPI_COMM_WORLD, own%comm)
    call MPI_Comm_get_attr(own%comm, key, value, found)
    call expect(found .and. value == 7, 'a predefined callback')
    call expect(all([own%comm, MPI_COMM_SELF] /= MPI_COMM_WORLD), 'an elemental comparison')
    call MPI_Comm_free(own%comm)
    call expect(own%comm .eq. MPI_COMM_NULL, 'a freed handle')
  end subroutine

  subroutine statuses
    type(MPI_Request) :: both(2)
    type(MPI_Status) :: found(2)
    integer :: old_form(MPI_STATUS_SIZE), count
    integer, asynchronous :: got
    got = -1
    call PMPI_Irecv(got, 1, MPI_INTEGER, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, both(2))
    call MPI_Isend(rank, 1, MPI_INTEGER, 1 - rank, 9, MPI_COMM_WORLD, both(1))
    call MPI_Waitall(2, array_of_statuses=found, array_of_requests=both)
    call expect(got == 1 - rank .and. all(both == MPI_REQUEST_NULL), 'a non-blocking receive')
    call expect(found(2)%MPI_SOURCE == 1 - rank .and. found(2)%MPI_TAG == 9, 'a status')
    call MPI_Status_f082f(found(2), old_form)
    call MPI_Status_f2f08(old_form, found(1))
    call MPI_Get_count(found(1), MPI_INTEGER, count)
    call expect(old_form(MPI_TAG) == 9 .and. count == 1, 'a converted status')
    call MPI_Waitall(2, both, MPI_STATUSES_IGNORE)
    call expect(MPI_STATUSES_IGNORE(1)%MPI_TAG == 0, 'ignored statuses')
  end subroutine

  subroutine large_counts
    integer(kind=MPI_COUNT_KIND) :: size
    type(MPI_Datatype) :: large
    type(MPI_Op) :: op
    type(MPI_File) :: file
    integer :: two(2)
    call MPI_Type_create_struct(1_MPI_COUNT_KIND, [2_MPI_COUNT_KIND**30], [0_MPI_COUNT_KIND], [MPI_INTEGER], large)
    call MPI_Type_size(large, size)
    call expect(size == 2_MPI_COUNT_KIND**32, 'a large datatype')
    two = rank + 1
    call MPI_Op_create_c(add_tens, .false., op)
    call MPI_Allreduce(MPI_IN_PLACE, two, 2_MPI_COUNT_KIND, MPI_INTEGER, op, MPI_COMM_WORLD)
    call expect(all(two == 12), 'a large-count operation')
    call MPI_Register_datarep_c('shifted', MPI_CONVERSION_FN_NULL_C, add_state, four_bytes, 10_MPI_ADDRESS_KIND)
    call MPI_File_open(MPI_COMM_WORLD, 'data', MPI_MODE_CREATE + MPI_MODE_RDWR, MPI_INFO_NULL, fh=file)
    call MPI_File_set_view(file, 0_MPI_OFFSET_KIND, MPI_INTEGER, MPI_INTEGER, 'shifted', MPI_INFO_NULL)
    call MPI_File_write_ordered(file, rank, 1, MPI_INTEGER, MPI_STATUS_IGNORE)
    call MPI_File_read_all(file, two, 2, MPI_INTEGER, MPI_STATUS_IGNORE)
    call expect(all(two == [10, 11]), 'a large-count data representation')
    call MPI_File_close(file)
  end subroutine

  subroutine errors
    type(MPI_Errhandler) :: handler
    integer :: ierror
    call MPI_Comm_create_errhandler(note, handler)
    call MPI_Comm_set_errhandler(MPI_COMM_SELF, handler)
    call MPI_Send(rank, 1, MPI_INTEGER, 5, 0, MPI_COMM_SELF, ierror)
    call expect(ierror /= MPI_SUCCESS .and. handled == MPI_ERR_RANK, 'an error handler')
  end subroutine

  subroutine addresses
    type(c_ptr) :: given, back
    character, pointer :: room(:)
    integer :: size
    call MPI_Alloc_mem(1000_MPI_ADDRESS_KIND, MPI_INFO_NULL, given)
    call c_f_pointer(given, room, [1000])
    call MPI_Buffer_attach(room, 1000)
    call MPI_Buffer_detach(back, size)
    call expect(c_associated(given, back) .and. size == 1000, 'a detached buffer')
    call MPI_Free_mem(room)
    call MPI_Sizeof(1d0, size)
    call expect(size == 8, 'MPI_Sizeof')
  end subroutine
end program
