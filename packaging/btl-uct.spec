# scripts/build-rpm packs a tree that is already built and stripped.
%global debug_package %{nil}
%global __os_install_post %{nil}
%global _build_id_links none
# The rpm of RHEL 8 reads this, whatever the packer's prefers.
%global _binary_payload w9.gzdio

Name: btl-uct
Version: %{crate_version}
Release: 1
Summary: A faster transport for Open MPI 4.1 and 5.0
License: BSD-3-Clause
AutoProv: no
# Many sites install both outside of RPM.
Recommends: openmpi
Recommends: ucx >= 1.13

%description
Carries MPI messages, one-sided operations, collectives and OpenSHMEM over
shared memory, TCP and verbs. The btl-uct command switches it on.

%install
cp -a "%{_topdir}/usr" "%{buildroot}/"

%files
/usr/bin/btl-uct
/usr/lib/btl-uct
/usr/share/bash-completion/completions/btl-uct.bash
/usr/share/fish/vendor_completions.d/btl-uct.fish
/usr/share/zsh/site-functions/_btl-uct
%doc /usr/share/doc/btl-uct
%doc /usr/share/man/man1/btl-uct*
