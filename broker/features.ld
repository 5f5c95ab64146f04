/* Keeps the code of each feature together. Linux maps a program 64 KiB at a time, so code that is strewn among
   other code takes memory even where it never runs. Only the order changes: a pattern may match too much, or nothing. */
SECTIONS {
  .text.features : {
    /* TLS and key stores */
    *(.text.*tls* .text.*aws_lc_rs* .text.*[.0-9]der[.0-9]* .text.*webpki* .text.*x509* .text.*asn1*)
    *(.text.*pkcs* .text.*keystore* .text.*SliceReader* .text.*aes8backends*)
    /* Logins and ACLs */
    *(.text.*jsonwebtoken* .text.*oauth* .text.*rsasl* .text.*gssapi* .text.*login* .text.*security*)
    /* Metrics, and the commands for operators */
    *(.text.*hyper* .text.*http* .text.*gauges* .text.*overview* .text.*hand_back* .text.*comfy_table*)
    /* Settings that few brokers have */
    *(.text.*yaml* .text.*regex* .text.*aho_corasick*)
    /* The work that only some clients call for */
    *(.text.*admin* .text.*describe*)
    *(.text.*ottla_bridge*)
    *(.text.*group* .text.*transaction* .text.*coordinator*)
    *(.text.*fetch*)
    *(.text.*compact* .text.*compress* .text.*zlib_rs*)
    /* Backtraces and `Debug` */
    *(.text.*gimli* .text.*addr2line* .text.*rustc_demangle* .text.*Debug*)
    /* What only large collections need, compiled once for each type */
    *(.text.*sort6stable* .text.*quicksort* .text.*median* .text.*remove_leaf* .text.*BalancingContext*)
  }
} INSERT AFTER .text;
