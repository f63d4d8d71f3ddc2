/* Keeps the code of features that a node may never use apart from the code that always runs.

   The kernel maps a program 64 KiB or more at a time, so a function that is never called is still resident if it lies
   beside one that is. Each pattern is part of a mangled name, and the first that matches counts. One that has gone out
   of date costs only memory. */
SECTIONS {
    .text.optional : {
        /* Equal functions are merged under any one of their names, so these may run whatever they are called. */
        *(.text.*drop_in_place* .text.*RawVec* .text.*insert_tail* .text.*insertion_sort* .text.*MapAccess10next_value*)
        /* Kubernetes and delivery, and the clients that OTLP shares with them. */
        *(.text.*workload*kubernetes* .text.*serde_core2de* .text.*serde_core..de..impls* .text.*core..fmt..Debug*)
        *(.text.*serde_json..de* .text.*serde_json2de* .text.*serde..private* .text.*core5slice4sort* .text.*ureq*
          .text.*kube_* .text.*rustls* .text.*webpki* .text.*ring_core* .text.*_ZN4ring* .text.*_ZN2h2* .text.*h2..*
          .text.*tonic* .text.*prost* .text.*hyper_util*client* .text.*hyper*proto2h2* .text.*hyper*6client*
          .text.*tower_http*)
        /* A web config. */
        *(.text.*gpuledger_http*3tls* .text.*gpuledger_http*verifier* .text.*bcrypt* .text.*blowfish*)
        /* OTLP and compression. */
        *(.text.*opentelemetry* .text.*flate2* .text.*miniz_oxide*)
        /* Restarts, the launcher and the operator's orders. */
        *(.text.*gpuledger_exporter*enforce*restart* .text.*gpuledger_exporter*enforce*settings*
          .text.*gpuledger_exporter*enforce*obey* .text.*gpuledger_exporter*cli*control* .text.*gpuledger_exporter*control*cap*)
        /* Scrapes of workloads. */
        *(.text.*gpuledger_exporter*progress*scrape*)
        /* A kubeconfig. */
        *(.text.*serde_saphyr* .text.*granit_parser* .text.*_ZN17annotate_snippets* .text.*jsonpath_rust* .text.*4pest*
          .text.*regex_* .text.*5regex* .text.*aho_corasick*)
        /* Backtraces, help and the other commands. */
        *(.text.*gimli* .text.*rustc_demangle* .text.*clap_builder6output*help* .text.*clap_complete* .text.*comfy_table*
          .text.*gpuledger_exporter*recording* .text.*encoding_rs*variant*)
        /* Reading batches back, and Arrow's kernels. */
        *(.text.*arrow_select* .text.*arrow_data*equal* .text.*arrow_data9transform* .text.*arrow_ipc*reader*
          .text.*flatbuffers*verifier* .text.*gpuledger_model*wire*decode*)
    }
} INSERT AFTER .text;
