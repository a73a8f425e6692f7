! Each kind of argument that is converted on its way to C, through `use mpi`. On 2 ranks.
program conversions
  use mpi
  implicit none
  integer :: rank, ierror

  call MPI_Init(ierror)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, ierror)
  call sentinels
  call kinds
  call requests
  call strings
  call attributes
  call representation
  call MPI_Finalize(ierror)

contains

  subroutine expect(condition, what)
    logical, intent(in) :: condition
    character(len=*), intent(in) :: what
    if (.not. condition .or. ierror /= MPI_SUCCESS) error stop what
  end subroutine

  subroutine sentinels
    double precision :: sums(2, 2)
    integer :: size
    sums = rank + 1
    call PMPI_Allreduce(MPI_IN_PLACE, sums, 4, MPI_DOUBLE_PRECISION, MPI_SUM, MPI_COMM_WORLD, ierror)
    call expect(all(nint(sums) == 3), 'MPI_IN_PLACE')
    call MPI_Sizeof(sums, size, ierror)
    call expect(size == 8, 'MPI_Sizeof')
  end subroutine

  subroutine kinds
    real(kind=selected_real_kind(18)) :: wide
    real(kind=selected_real_kind(33)) :: widest
    integer :: datatype
    wide = rank + 3
    call MPI_Type_create_f90_real(18, MPI_UNDEFINED, datatype, ierror)
    call MPI_Allreduce(MPI_IN_PLACE, wide, 1, datatype, MPI_PROD, MPI_COMM_WORLD, ierror)
    call expect(nint(wide) == 12, 'a real of 18 digits')
    widest = rank + 3
    call MPI_Type_create_f90_real(33, MPI_UNDEFINED, datatype, ierror)
    call MPI_Allreduce(MPI_IN_PLACE, widest, 1, datatype, MPI_PROD, MPI_COMM_WORLD, ierror)
    call expect(nint(widest) == 12, 'a real of 33 digits')
  end subroutine

  subroutine requests
    integer :: both(2), which
    integer, volatile :: got
    both(1) = MPI_REQUEST_NULL
    call MPI_Irecv(got, 1, MPI_INTEGER, 1 - rank, 0, MPI_COMM_WORLD, both(2), ierror)
    call MPI_Send(rank, 1, MPI_INTEGER, 1 - rank, 0, MPI_COMM_WORLD, ierror)
    call MPI_Waitany(2, both, which, MPI_STATUS_IGNORE, ierror)
    call expect(which == 2 .and. both(2) == MPI_REQUEST_NULL .and. got == 1 - rank, 'indices')
    call MPI_Waitany(2, both, which, MPI_STATUS_IGNORE, ierror)
    call expect(which == MPI_UNDEFINED .and. all(MPI_STATUS_IGNORE == 0), 'no index')
  end subroutine

  subroutine strings
    character(len=8) :: value
    integer :: info, length
    logical :: found
    call MPI_Info_create(info, ierror)
    call MPI_Info_set(info, '  colour ', ' red  ', ierror)
    length = len(value)
    value = 'xxxxxxxx'
    call MPI_Info_get_string(info, 'shape', length, value, found, ierror)
    call expect(.not. found .and. value == 'xxxxxxxx' .and. length == 8, 'an absent string')
    call MPI_Info_get_string(info, 'colour', length, value, found, ierror)
    call expect(found .and. value == 'red' .and. length == 3, 'a padded string')
  end subroutine

  subroutine attributes
    integer(kind=MPI_ADDRESS_KIND) :: value
    integer :: key, copy
    logical :: found
    value = -5
    call MPI_Comm_create_keyval(MPI_COMM_DUP_FN, MPI_COMM_NULL_DELETE_FN, key, value, ierror)
    call MPI_Comm_set_attr(MPI_COMM_WORLD, key, value, ierror)
    call MPI_Comm_dup(MPI_COMM_WORLD, copy, ierror)
    call MPI_Comm_get_attr(copy, MPI_TAG_UB, value, found, ierror)
    call expect(found .and. value == huge(0), 'a predefined attribute')
    call MPI_Comm_get_attr(copy, key, value, found, ierror)
    call expect(found .and. value == -5, 'a copied attribute')
  end subroutine

  subroutine representation
    external :: add_state, four_bytes
    integer :: file, back(2)
    call MPI_Register_datarep('shifted', MPI_CONVERSION_FN_NULL, add_state, four_bytes, &
                              10_MPI_ADDRESS_KIND, ierror)
    call MPI_File_open(MPI_COMM_WORLD, 'data ', MPI_MODE_CREATE + MPI_MODE_RDWR, MPI_INFO_NULL, file, ierror)
    call MPI_File_set_view(file, 0_MPI_OFFSET_KIND, MPI_INTEGER, MPI_INTEGER, 'shifted', MPI_INFO_NULL, ierror)
    call MPI_File_write_ordered(file, rank, 1, MPI_INTEGER, MPI_STATUS_IGNORE, ierror)
    call MPI_File_read_all(file, back, 2, MPI_INTEGER, MPI_STATUS_IGNORE, ierror)
    call expect(all(back == [10, 11]), 'a data representation')
    call MPI_File_close(file, ierror)
  end subroutine
end program

subroutine add_state(items, datatype, count, stored, position, state, ierror)
  use mpi
  integer :: items(*), datatype, count, stored(*), ierror
  integer(kind=MPI_OFFSET_KIND) :: position
  integer(kind=MPI_ADDRESS_KIND) :: state
  stored(:count) = items(position + 1:position + count) + int(state)
  ierror = merge(MPI_SUCCESS, MPI_ERR_TYPE, datatype == MPI_INTEGER)
end subroutine

subroutine four_bytes(datatype, extent, state, ierror)
  use mpi
  integer :: datatype, ierror
  integer(kind=MPI_ADDRESS_KIND) :: extent, state
  extent = 4
  ierror = merge(MPI_SUCCESS, MPI_ERR_TYPE, datatype == MPI_INTEGER .and. state == 10)
end subroutine
