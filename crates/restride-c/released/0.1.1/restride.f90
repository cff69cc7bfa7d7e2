! restride for Fortran 2018: copies between array sections in any kinds of memory.
!
! The procedures are in restride_fortran.c, which must be compiled with the ISO_Fortran_binding.h of
! the compiler that compiles this file. restride.h has the full rules.
!
! Each takes `stat` and `errmsg`, as `allocate` does: `stat` gets 0 or a RESTRIDE_ERROR_ code, and
! after a failure `errmsg` gets the reason. Without `stat`, a failure prints that and ends the program.
module restride
  use, intrinsic :: iso_c_binding, only: c_char, c_double, c_int, c_ptr, c_size_t
  implicit none
  private :: c_char, c_double, c_int, c_ptr, c_size_t

  enum, bind(c)
    enumerator :: RESTRIDE_SUCCESS = 0
    enumerator :: RESTRIDE_ERROR_ARGUMENT = 1
    enumerator :: RESTRIDE_ERROR_OUT_OF_MEMORY = 2
    enumerator :: RESTRIDE_ERROR_UNSUPPORTED = 3
    enumerator :: RESTRIDE_ERROR_NO_GPU = 4
    enumerator :: RESTRIDE_ERROR_CUDA = 5
    enumerator :: RESTRIDE_ERROR_OTHER = 6

    enumerator :: RESTRIDE_OP_REPLACE = 0
    enumerator :: RESTRIDE_OP_SUM = 1
    enumerator :: RESTRIDE_OP_PRODUCT = 2
    enumerator :: RESTRIDE_OP_MIN = 3
    enumerator :: RESTRIDE_OP_MAX = 4
    enumerator :: RESTRIDE_OP_LOGICAL_AND = 5
    enumerator :: RESTRIDE_OP_LOGICAL_OR = 6
    enumerator :: RESTRIDE_OP_LOGICAL_XOR = 7
    enumerator :: RESTRIDE_OP_BIT_AND = 8
    enumerator :: RESTRIDE_OP_BIT_OR = 9
    enumerator :: RESTRIDE_OP_BIT_XOR = 10

    enumerator :: RESTRIDE_MEMORY_PAGEABLE = 0
    enumerator :: RESTRIDE_MEMORY_PINNED = 1
    enumerator :: RESTRIDE_MEMORY_DEVICE = 2
    enumerator :: RESTRIDE_MEMORY_MANAGED = 3
  end enum

  interface
    ! dst = dst OP cast(src * scale + bias). The shapes are equal, or else one side has rank 1 and
    ! holds the other's elements in array element order.
    subroutine restride_copy(dst, src, op, scale, bias, stat, errmsg) &
        bind(c, name="restride_fortran_copy")
      import
      type(*), intent(inout) :: dst(..)
      type(*), intent(in) :: src(..)
      integer(c_int), intent(in), optional :: op
      real(c_double), intent(in), optional :: scale, bias
      integer(c_int), intent(out), optional :: stat
      character(kind=c_char, len=*), intent(inout), optional :: errmsg
    end subroutine

    ! The same, queued on a cudaStream_t; c_null_ptr is the default stream. As for MPI_Isend, declare
    ! both arrays `asynchronous`, and pass no expression, since its value is gone after the call.
    subroutine restride_copy_async(dst, src, stream, op, scale, bias, stat, errmsg) &
        bind(c, name="restride_fortran_copy_async")
      import
      type(*), intent(inout), asynchronous :: dst(..)
      type(*), intent(in), asynchronous :: src(..)
      type(c_ptr), value :: stream
      integer(c_int), intent(in), optional :: op
      real(c_double), intent(in), optional :: scale, bias
      integer(c_int), intent(out), optional :: stat
      character(kind=c_char, len=*), intent(inout), optional :: errmsg
    end subroutine

    subroutine restride_synchronize(stream, stat, errmsg) bind(c, name="restride_fortran_synchronize")
      import
      type(c_ptr), value :: stream
      integer(c_int), intent(out), optional :: stat
      character(kind=c_char, len=*), intent(inout), optional :: errmsg
    end subroutine

    ! c_f_pointer makes an array of the result. `gpu` is 0 unless it is given.
    subroutine restride_alloc(pointer, bytes, memory, gpu, stat, errmsg) &
        bind(c, name="restride_fortran_alloc")
      import
      type(c_ptr), intent(out) :: pointer
      integer(c_size_t), value :: bytes
      integer(c_int), value :: memory
      integer(c_int), intent(in), optional :: gpu
      integer(c_int), intent(out), optional :: stat
      character(kind=c_char, len=*), intent(inout), optional :: errmsg
    end subroutine

    subroutine restride_free(pointer, stat, errmsg) bind(c, name="restride_fortran_free")
      import
      type(c_ptr), value :: pointer
      integer(c_int), intent(out), optional :: stat
      character(kind=c_char, len=*), intent(inout), optional :: errmsg
    end subroutine
  end interface
end module
