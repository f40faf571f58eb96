"""Builds the checkout that this file is in: conan create packaging/conan"""

import os
import tomllib

from conan import ConanFile
from conan.errors import ConanInvalidConfiguration
from conan.tools.cmake import CMake, CMakeToolchain, cmake_layout
from conan.tools.files import copy, rm, rmdir

# Cargo checks that the benchmark and the examples that its manifest names are there.
SOURCES: list[str] = [
    "CMakeLists.txt",
    "Cargo.*",
    "LICENSE-*",
    "build.rs",
    "benches/*.rs",
    "cmake/*",
    "examples/*.rs",
    "include/*",
    "pkgconfig/*",
    "share/*",
    "src/*",
]


class Perfcore(ConanFile):
    name = "perfcore"
    description = "Lets a C or C++ program on Linux measure itself through perf events"
    license = "MIT OR Apache-2.0"
    package_type = "library"
    # The library is always optimised, and its ABI is C's, so one package serves every compiler and build type.
    settings = ("os", "arch", "compiler", "build_type")
    options = {"shared": [True, False], "program": [True, False]}
    default_options = {"shared": False, "program": False}

    @property
    def checkout(self) -> str:
        return os.path.join(self.recipe_folder, "..", "..")

    def set_version(self) -> None:
        with open(os.path.join(self.checkout, "Cargo.toml"), "rb") as manifest:
            self.version = tomllib.load(manifest)["package"]["version"]

    def export_sources(self) -> None:
        for pattern in SOURCES:
            copy(self, pattern, self.checkout, self.export_sources_folder, excludes=["build", "target", "fuzz"])

    def package_id(self) -> None:
        del self.info.settings.compiler
        del self.info.settings.build_type

    def validate(self) -> None:
        if self.settings.os != "Linux" or self.settings.arch not in ("x86_64", "armv8"):
            raise ConanInvalidConfiguration("perfcore supports Linux on x86-64 and arm64")

    def layout(self) -> None:
        cmake_layout(self)

    def generate(self) -> None:
        toolchain = CMakeToolchain(self)
        toolchain.cache_variables["PERFCORE_BUILD_PROGRAM"] = bool(self.options.program)
        toolchain.generate()

    def build(self) -> None:
        cmake = CMake(self)
        cmake.configure()
        cmake.build()

    def package(self) -> None:
        CMake(self).install()
        copy(self, "LICENSE-*", self.source_folder, os.path.join(self.package_folder, "licenses"))
        libraries = os.path.join(self.package_folder, "lib")
        rm(self, "*.a" if self.options.shared else "*.so*", libraries)
        # Conan writes its own files for CMake and pkg-config.
        rmdir(self, os.path.join(libraries, "cmake"))
        rmdir(self, os.path.join(libraries, "pkgconfig"))

    def package_info(self) -> None:
        self.cpp_info.libs = ["perfcore"]
        if not self.options.shared:
            self.cpp_info.system_libs = ["pthread", "dl", "m", "rt"]
