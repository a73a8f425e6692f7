! Makes the installed modules refuse a file whose options change the default sizes, as
! -fdefault-real-8 does. MPI_REAL and its kin would then describe the wrong number of bytes.
!
! A compiled module has all its kinds fixed, but gfortran types an intrinsic function anew in each
! file that loads it. Each generic below pairs such a function with one for every other size. With
! other sizes it is ambiguous, and the compiler's message quotes its name.
module k2mpi_size_probes
  intrinsic :: iabs, sin, dsin
  procedure(iabs) :: default_integer
  procedure(sin) :: default_real
  procedure(dsin) :: default_double
#define PROBE(name, of) elemental of function name(x); of, intent(in) :: x; end function
  interface
    PROBE(integer_8, integer(8))
    PROBE(real_4, real(4))
    PROBE(real_8, real(8))
#ifdef __GFC_REAL_10__
    PROBE(real_10, real(10))
#endif
#ifdef __GFC_REAL_16__
    PROBE(real_16, real(16))
#endif
  end interface
end module

module k2mpi_default_sizes
  use k2mpi_size_probes
  private
  type check
    ! These make the compiler type the intrinsic functions before it checks the generics.
    procedure(iabs), pointer, nopass :: a
    procedure(sin), pointer, nopass :: b
    procedure(dsin), pointer, nopass :: c
  contains
    procedure, nopass :: default_integer, default_real, default_double, integer_8, real_4, real_8
    generic :: mpi_needs_integer_of_4_bytes => default_integer, integer_8
#define REALS mpi_needs_mpifort_for_other_sizes_of_real
#define DOUBLES mpi_needs_mpifort_for_other_sizes_of_double
    generic :: REALS => default_real, real_8
    generic :: DOUBLES => default_double, real_4
#ifdef __GFC_REAL_10__
    procedure, nopass :: real_10
    generic :: REALS => real_10
    generic :: DOUBLES => real_10
#endif
#ifdef __GFC_REAL_16__
    procedure, nopass :: real_16
    generic :: REALS => real_16
    generic :: DOUBLES => real_16
#endif
  end type

  ! Even `use mpi, only:` loads every common block, and so this one leads it to the type above.
  abstract interface
    subroutine takes_check(x)
      import
      type(check) :: x
    end subroutine
  end interface
  type holder
    sequence
    procedure(takes_check), pointer, nopass :: p
  end type
  type(holder) :: held
  common /k2mpi_holder/ held
end module
