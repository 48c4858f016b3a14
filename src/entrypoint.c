// Forwards routine registration to Rust, which also keeps the linker from dropping the library.

void R_init_smiDE_extendr(void *dll);
void register_extendr_panic_hook(void);

void R_init_smiDE(void *dll) {
    register_extendr_panic_hook();
    R_init_smiDE_extendr(dll);
}
