# Print an optspec for argparse to handle cmd's options that are independent of any subcommand.
function __fish_perfcore_global_optspecs
    string join \n h/help V/version
end

function __fish_perfcore_needs_command
    # Figure out if the current invocation already has a command.
    set -l cmd (commandline -opc)
    set -e cmd[1]
    argparse -s (__fish_perfcore_global_optspecs) -- $cmd 2>/dev/null
    or return
    if set -q argv[1]
        # Also print the command, so this can be used to figure out what it is.
        echo $argv[1]
        return 1
    end
    return 0
end

function __fish_perfcore_using_subcommand
    set -l cmd (__fish_perfcore_needs_command)
    test -z "$cmd"
    and return 1
    contains -- $cmd[1] $argv
end

complete -c perfcore -n "__fish_perfcore_needs_command" -s h -l help -d 'Print help'
complete -c perfcore -n "__fish_perfcore_needs_command" -s V -l version -d 'Print version'
complete -c perfcore -n "__fish_perfcore_needs_command" -f -a "record" -d 'Profile a command or a running process, with all its descendants'
complete -c perfcore -n "__fish_perfcore_needs_command" -f -a "report" -d 'Show a stored profile, or write it in other formats'
complete -c perfcore -n "__fish_perfcore_needs_command" -f -a "diff" -d 'Rank what grew and shrank between two stored profiles'
complete -c perfcore -n "__fish_perfcore_needs_command" -f -a "stat" -d 'Count events for a command, a process or all CPUs'
complete -c perfcore -n "__fish_perfcore_needs_command" -f -a "list" -d 'List this machine\'s events'
complete -c perfcore -n "__fish_perfcore_needs_command" -f -a "diagnose" -d 'Say what can be measured here, and what to change for more'
complete -c perfcore -n "__fish_perfcore_needs_command" -f -a "selftest" -d 'Check this machine\'s counters against work whose answer is known'
complete -c perfcore -n "__fish_perfcore_needs_command" -f -a "help" -d 'Print this message or the help of the given subcommand(s)'
complete -c perfcore -n "__fish_perfcore_using_subcommand record" -s e -l event -d 'The events to sample, as for perf record [default: minor-faults,major-faults]' -r
complete -c perfcore -n "__fish_perfcore_using_subcommand record" -s o -l output -d 'A file to write, ending in .txt, .html, .folded, .pb.gz or .json, or - for text on stdout. It may be repeated' -r -F
complete -c perfcore -n "__fish_perfcore_using_subcommand record" -s p -l pid -d 'Record this running process, until it ends or until Ctrl-C. A command only sets how long that lasts' -r
complete -c perfcore -n "__fish_perfcore_using_subcommand record" -l duration -d 'Stop recording after this long, or when all descendants have ended. A command runs on' -r
complete -c perfcore -n "__fish_perfcore_using_subcommand record" -s c -l count -d 'Take a sample once in this many events' -r
complete -c perfcore -n "__fish_perfcore_using_subcommand record" -s F -l freq -d 'Take this many samples a second' -r
complete -c perfcore -n "__fish_perfcore_using_subcommand record" -l wait -d 'Go on until all descendants have ended too, as for a daemon'
complete -c perfcore -n "__fish_perfcore_using_subcommand record" -s g -d 'Accepted as by perf. Stacks are always recorded'
complete -c perfcore -n "__fish_perfcore_using_subcommand record" -s q -l quiet -d 'Show no status line and no summary'
complete -c perfcore -n "__fish_perfcore_using_subcommand record" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c perfcore -n "__fish_perfcore_using_subcommand report" -s o -l output -d 'A file to write, ending in .txt, .html, .folded, .pb.gz or .json. It may be repeated [default: text on stdout]' -r -F
complete -c perfcore -n "__fish_perfcore_using_subcommand report" -s p -l process -l pid -d 'Only this process, by its pid or its program\'s name. It may be repeated' -r
complete -c perfcore -n "__fish_perfcore_using_subcommand report" -s t -l thread -l tid -d 'Only this thread, by its id or its name. It may be repeated' -r
complete -c perfcore -n "__fish_perfcore_using_subcommand report" -s m -l mapping -d 'Only faults on memory with this in its label, such as heap or libfoo.so. It may be repeated' -r
complete -c perfcore -n "__fish_perfcore_using_subcommand report" -l from -d 'Only from this long after the start' -r
complete -c perfcore -n "__fish_perfcore_using_subcommand report" -l to -d 'Only up to this long after the start' -r
complete -c perfcore -n "__fish_perfcore_using_subcommand report" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c perfcore -n "__fish_perfcore_using_subcommand diff" -s o -l output -d 'Also write it to this .txt file, or to this .html page with a differential flame graph. It may be repeated' -r -F
complete -c perfcore -n "__fish_perfcore_using_subcommand diff" -l fail-above -d 'Exit with 1 if a total grew by more than this many events or milliseconds, or this percentage' -r
complete -c perfcore -n "__fish_perfcore_using_subcommand diff" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c perfcore -n "__fish_perfcore_using_subcommand stat" -s e -l event -d 'The events to count, as for perf stat. It may be repeated' -r
complete -c perfcore -n "__fish_perfcore_using_subcommand stat" -l metric -d 'Also show this figure, such as \'ipc=instructions/cycles\'. It may be repeated' -r
complete -c perfcore -n "__fish_perfcore_using_subcommand stat" -s p -l pid -d 'Count this running process and its descendants, until it ends or until Ctrl-C' -r
complete -c perfcore -n "__fish_perfcore_using_subcommand stat" -s t -l tid -d 'Count this running thread' -r
complete -c perfcore -n "__fish_perfcore_using_subcommand stat" -s C -l cpu -d 'Count everything on these CPUs, such as 0-3,8' -r
complete -c perfcore -n "__fish_perfcore_using_subcommand stat" -s r -l repeat -d 'Run the command this many times, and give the mean and the spread' -r
complete -c perfcore -n "__fish_perfcore_using_subcommand stat" -s I -l interval-print -d 'Print what was counted in each interval of this many milliseconds' -r
complete -c perfcore -n "__fish_perfcore_using_subcommand stat" -l interval-count -d 'Stop counting after this many intervals' -r
complete -c perfcore -n "__fish_perfcore_using_subcommand stat" -l duration -d 'Stop counting after this long. A command runs on' -r
complete -c perfcore -n "__fish_perfcore_using_subcommand stat" -l timeout -d 'Stop counting after this many milliseconds, and send a command SIGTERM' -r
complete -c perfcore -n "__fish_perfcore_using_subcommand stat" -s x -l field-separator -d 'Write the columns of perf stat with this separator' -r
complete -c perfcore -n "__fish_perfcore_using_subcommand stat" -s o -l output -d 'Write to this file instead of stderr, or with - to stdout' -r -F
complete -c perfcore -n "__fish_perfcore_using_subcommand stat" -s d -l detailed -d 'Also count the first and the last level of cache. Twice, also the instruction cache and the TLBs'
complete -c perfcore -n "__fish_perfcore_using_subcommand stat" -s a -l all-cpus -d 'Count everything on all CPUs'
complete -c perfcore -n "__fish_perfcore_using_subcommand stat" -s j -l json -d 'Write JSON, one line for each report'
complete -c perfcore -n "__fish_perfcore_using_subcommand stat" -l csv -d 'Write CSV, with headings'
complete -c perfcore -n "__fish_perfcore_using_subcommand stat" -l append -d 'Add to the end of that file'
complete -c perfcore -n "__fish_perfcore_using_subcommand stat" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c perfcore -n "__fish_perfcore_using_subcommand list" -s h -l help -d 'Print help'
complete -c perfcore -n "__fish_perfcore_using_subcommand diagnose" -s h -l help -d 'Print help'
complete -c perfcore -n "__fish_perfcore_using_subcommand selftest" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c perfcore -n "__fish_perfcore_using_subcommand help; and not __fish_seen_subcommand_from record report diff stat list diagnose selftest help" -f -a "record" -d 'Profile a command or a running process, with all its descendants'
complete -c perfcore -n "__fish_perfcore_using_subcommand help; and not __fish_seen_subcommand_from record report diff stat list diagnose selftest help" -f -a "report" -d 'Show a stored profile, or write it in other formats'
complete -c perfcore -n "__fish_perfcore_using_subcommand help; and not __fish_seen_subcommand_from record report diff stat list diagnose selftest help" -f -a "diff" -d 'Rank what grew and shrank between two stored profiles'
complete -c perfcore -n "__fish_perfcore_using_subcommand help; and not __fish_seen_subcommand_from record report diff stat list diagnose selftest help" -f -a "stat" -d 'Count events for a command, a process or all CPUs'
complete -c perfcore -n "__fish_perfcore_using_subcommand help; and not __fish_seen_subcommand_from record report diff stat list diagnose selftest help" -f -a "list" -d 'List this machine\'s events'
complete -c perfcore -n "__fish_perfcore_using_subcommand help; and not __fish_seen_subcommand_from record report diff stat list diagnose selftest help" -f -a "diagnose" -d 'Say what can be measured here, and what to change for more'
complete -c perfcore -n "__fish_perfcore_using_subcommand help; and not __fish_seen_subcommand_from record report diff stat list diagnose selftest help" -f -a "selftest" -d 'Check this machine\'s counters against work whose answer is known'
complete -c perfcore -n "__fish_perfcore_using_subcommand help; and not __fish_seen_subcommand_from record report diff stat list diagnose selftest help" -f -a "help" -d 'Print this message or the help of the given subcommand(s)'
