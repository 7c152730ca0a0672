//! Tests of `cuda_image`, in one binary so that they link once.

mod build;
mod listing;
mod locating;
mod properties;
mod samples;
mod strict_memory;
mod windows;
