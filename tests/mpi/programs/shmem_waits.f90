! Fortran's waits, on each integer kind and with each comparison. With an argument it misuses a put,
! which the host does not check for Fortran.
program shmem_waits
  implicit none
  include 'shmem.fh'
  integer, parameter :: comparisons(6) = [SHMEM_CMP_EQ, SHMEM_CMP_NE, SHMEM_CMP_GT, &
                                          SHMEM_CMP_GE, SHMEM_CMP_LT, SHMEM_CMP_LE]
  integer, parameter :: before(6) = [4, 5, 5, 4, 5, 6], after(6) = [5, 6, 6, 5, 4, 5]
  integer, save, volatile :: plain
  integer(4), save, volatile :: narrow
  integer(8), save, volatile :: wide
  integer :: i, next

  call shmem_init()
  next = mod(shmem_my_pe() + 1, shmem_n_pes())
  if (command_argument_count() > 0) call shmem_integer_put(plain, after(1), 1, 77)
  do i = 1, 6
    plain = before(i)
    narrow = before(i)
    wide = before(i)
    call shmem_barrier_all()
    call shmem_integer_put(plain, after(i), 1, next)
    call shmem_wait_until(plain, comparisons(i), 5)
    if (plain /= after(i)) error stop 'WRONG: integer'
    call shmem_put4(narrow, int(after(i), 4), 1, next)
    call shmem_int4_wait_until(narrow, comparisons(i), 5_4)
    if (narrow /= after(i)) error stop 'WRONG: integer(4)'
    call shmem_put8(wide, int(after(i), 8), 1, next)
    call shmem_int8_wait_until(wide, comparisons(i), 5_8)
    if (wide /= after(i)) error stop 'WRONG: integer(8)'
  end do
  call shmem_barrier_all()
  if (shmem_my_pe() == 0) print '(a)', 'ok waits'
  call shmem_finalize()
end program
