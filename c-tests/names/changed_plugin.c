/* Usage: changed_plugin COMMAND
   Profiles a plug-in that it has already loaded, unloads it, and has the shell change the file before the write. */
#ifdef NAME
#include <sys/mman.h>

void NAME(void) {
  for (int page = 0; page < 50; page++)
    *(volatile char *)mmap(0, 1, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) = 1;
}
#else
#include <dlfcn.h>
#include <perfcore.h>
#include <stdlib.h>

int main(int argc, char **argv) {
  void *plugin = dlopen("./plugin.so", RTLD_NOW);
  perfcore_profile *profile;
  if (argc != 2 || !plugin || perfcore_profile_open(NULL, NULL, &profile) != 0) return 2;
  ((void (*)(void))dlsym(plugin, "old_work"))();
  perfcore_profile_stop(profile);
  dlclose(plugin);
  return system(argv[1]) != 0 || perfcore_profile_write(profile, "out.folded") != 0;
}
#endif
