---
{
 "apiVersion": "v1",
 "kind": "Service",
 "metadata": {
  "name": "r11-01-api"
 },
 "spec": {
  "selector": {
   "app": "r11-01-api"
  },
  "ports": [
   {
    "name": "http",
    "port": 8080,
    "targetPort": 8080
   }
  ]
 }
}
---
{
 "apiVersion": "v1",
 "kind": "Service",
 "metadata": {
  "name": "r11-02-api"
 },
 "spec": {
  "selector": {
   "app": "r11-02-api"
  },
  "ports": [
   {
    "name": "http",
    "port": 8080,
    "targetPort": 8080
   }
  ],
  "internalTrafficPolicy": "Local"
 }
}
---
{
 "apiVersion": "v1",
 "kind": "Service",
 "metadata": {
  "name": "r11-03-db"
 },
 "spec": {
  "selector": {
   "app": "r11-03-db"
  },
  "ports": [
   {
    "name": "http",
    "port": 8080,
    "targetPort": 8080
   }
  ]
 }
}
---
{
 "apiVersion": "v1",
 "kind": "Service",
 "metadata": {
  "name": "r11-03-api"
 },
 "spec": {
  "selector": {
   "app": "r11-03-api"
  },
  "ports": [
   {
    "name": "http",
    "port": 8080,
    "targetPort": 8080
   }
  ]
 }
}
---
{
 "apiVersion": "v1",
 "kind": "Service",
 "metadata": {
  "name": "r11-04"
 },
 "spec": {
  "selector": {
   "app": "r11-04"
  },
  "ports": [
   {
    "name": "http",
    "port": 8080,
    "targetPort": 8080
   }
  ]
 }
}
---
{
 "apiVersion": "v1",
 "kind": "Service",
 "metadata": {
  "name": "r11-06-api"
 },
 "spec": {
  "selector": {
   "app": "r11-06-api"
  },
  "ports": [
   {
    "name": "http",
    "port": 8080,
    "targetPort": 8080
   }
  ]
 }
}
---
{
 "apiVersion": "v1",
 "kind": "Service",
 "metadata": {
  "name": "r11-07-db"
 },
 "spec": {
  "selector": {
   "app": "r11-07-db"
  },
  "ports": [
   {
    "name": "http",
    "port": 8080,
    "targetPort": 8080
   }
  ]
 }
}
---
{
 "apiVersion": "v1",
 "kind": "Service",
 "metadata": {
  "name": "r11-08-db"
 },
 "spec": {
  "selector": {
   "app": "r11-08-db"
  },
  "ports": [
   {
    "name": "http",
    "port": 8080,
    "targetPort": 8080
   }
  ]
 }
}
---
{
 "apiVersion": "v1",
 "kind": "Service",
 "metadata": {
  "name": "r11-11-db"
 },
 "spec": {
  "selector": {
   "app": "r11-11-db"
  },
  "ports": [
   {
    "name": "http",
    "port": 8080,
    "targetPort": 8080
   }
  ]
 }
}
---
{
 "apiVersion": "v1",
 "kind": "Service",
 "metadata": {
  "name": "r11-11-api"
 },
 "spec": {
  "selector": {
   "app": "r11-11-api"
  },
  "ports": [
   {
    "name": "http",
    "port": 8080,
    "targetPort": 8080
   }
  ]
 }
}
---
{
 "apiVersion": "v1",
 "kind": "Service",
 "metadata": {
  "name": "r11-14"
 },
 "spec": {
  "selector": {
   "app": "r11-14"
  },
  "ports": [
   {
    "name": "http",
    "port": 8080,
    "targetPort": 8080
   }
  ]
 }
}
---
{
 "apiVersion": "v1",
 "kind": "Service",
 "metadata": {
  "name": "r11-15-api"
 },
 "spec": {
  "selector": {
   "app": "r11-15-api"
  },
  "ports": [
   {
    "name": "http",
    "port": 8080,
    "targetPort": 8080
   }
  ]
 }
}
---
{
 "apiVersion": "v1",
 "kind": "Service",
 "metadata": {
  "name": "r11-17-api"
 },
 "spec": {
  "selector": {
   "app": "r11-17-api"
  },
  "ports": [
   {
    "name": "http",
    "port": 8080,
    "targetPort": 8080
   }
  ]
 }
}
---
{
 "apiVersion": "v1",
 "kind": "Service",
 "metadata": {
  "name": "r11-18"
 },
 "spec": {
  "selector": {
   "app": "r11-18"
  },
  "ports": [
   {
    "name": "http",
    "port": 8080,
    "targetPort": 8080
   }
  ]
 }
}
---
{
 "apiVersion": "v1",
 "kind": "Service",
 "metadata": {
  "name": "r11-20"
 },
 "spec": {
  "selector": {
   "app": "r11-20"
  },
  "ports": [
   {
    "name": "http",
    "port": 8080,
    "targetPort": 8080
   }
  ]
 }
}
---
{
 "apiVersion": "v1",
 "kind": "Service",
 "metadata": {
  "name": "r11-25-db"
 },
 "spec": {
  "selector": {
   "app": "r11-25-db"
  },
  "ports": [
   {
    "name": "http",
    "port": 8080,
    "targetPort": 8080
   }
  ]
 }
}
---
{
 "apiVersion": "v1",
 "kind": "ConfigMap",
 "metadata": {
  "name": "r11-01-api-app"
 },
 "data": {
  "quote": "#!/bin/sh\nlog() { echo \"$(date -u +%FT%TZ) $*\" >&2; }\nreply() { printf \"HTTP/1.0 %s\\r\\nContent-Type: text/plain\\r\\n\\r\\n%s\\n\" \"$1\" \"$2\"; exit; }\nqty=${QUERY_STRING#qty=}\ndiscount=0\n[ \"$qty\" -ge 10 ] && discount=500\ntotal=$((qty * 1250 - discount))\nlog \"INFO quote qty=$qty status=200\"\nreply \"200 OK\" \"total=$discount\"\n"
 }
}
---
{
 "apiVersion": "v1",
 "kind": "ConfigMap",
 "metadata": {
  "name": "r11-03-api-app"
 },
 "data": {
  "items": "#!/bin/sh\nlog() { echo \"$(date -u +%FT%TZ) $*\" >&2; }\nreply() { printf \"HTTP/1.0 %s\\r\\nContent-Type: text/plain\\r\\n\\r\\n%s\\n\" \"$1\" \"$2\"; exit; }\nout=$(timeout 2 wget -q -O - \"$STORE_URL\" 2>&1) && reply \"200 OK\" \"$out\"\nlog \"ERROR store query failed: ${out:-request timed out}\"\nreply \"502 Bad Gateway\" \"store unavailable\"\n"
 }
}
---
{
 "apiVersion": "v1",
 "kind": "ConfigMap",
 "metadata": {
  "name": "r11-07-db-conf"
 },
 "data": {
  "db.conf": "max_connections=100\nread_only=off\n"
 }
}
---
{
 "apiVersion": "v1",
 "kind": "ConfigMap",
 "metadata": {
  "name": "r11-07-db-app"
 },
 "data": {
  "insert": "#!/bin/sh\nlog() { echo \"$(date -u +%FT%TZ) $*\" >&2; }\nreply() { printf \"HTTP/1.0 %s\\r\\nContent-Type: text/plain\\r\\n\\r\\n%s\\n\" \"$1\" \"$2\"; exit; }\n. /etc/db/db.conf\nif [ \"$read_only\" = on ]; then log \"ERROR cannot execute INSERT in a read-only transaction\"; reply \"500 Internal Server Error\" \"25006\"; fi\ndate +%s > /tmp/last\nreply \"200 OK\" \"INSERT 1\"\n"
 }
}
---
{
 "apiVersion": "v1",
 "kind": "ConfigMap",
 "metadata": {
  "name": "r11-08-db-app"
 },
 "data": {
  "insert": "#!/bin/sh\nlog() { echo \"$(date -u +%FT%TZ) $*\" >&2; }\nreply() { printf \"HTTP/1.0 %s\\r\\nContent-Type: text/plain\\r\\n\\r\\n%s\\n\" \"$1\" \"$2\"; exit; }\nid=$(cat /tmp/seq)\nif [ \"$id\" -ge 2147483647 ]; then log \"ERROR nextval: sequence reviews_id_seq is at its maximum value ($id)\"; reply \"500 Internal Server Error\" \"2200H\"; fi\necho $((id + 1)) > /tmp/seq\nlog \"INFO insert reviews id=$((id + 1))\"\nreply \"200 OK\" \"INSERT 1\"\n"
 }
}
---
{
 "apiVersion": "v1",
 "kind": "Secret",
 "metadata": {
  "name": "r11-10-creds"
 },
 "stringData": {
  "password": "lab-only-value"
 }
}
---
{
 "apiVersion": "v1",
 "kind": "ConfigMap",
 "metadata": {
  "name": "r11-11-api-app"
 },
 "data": {
  "items": "#!/bin/sh\nlog() { echo \"$(date -u +%FT%TZ) $*\" >&2; }\nreply() { printf \"HTTP/1.0 %s\\r\\nContent-Type: text/plain\\r\\n\\r\\n%s\\n\" \"$1\" \"$2\"; exit; }\nout=$(timeout 2 wget -q -O - \"$STORE_URL\" 2>&1) && reply \"200 OK\" \"$out\"\nlog \"ERROR store query failed: ${out:-request timed out}\"\nreply \"502 Bad Gateway\" \"store unavailable\"\n"
 }
}
---
{
 "apiVersion": "v1",
 "kind": "PersistentVolume",
 "metadata": {
  "name": "r11-13-pv",
  "labels": {
   "tier": "silver"
  }
 },
 "spec": {
  "capacity": {
   "storage": "1Gi"
  },
  "accessModes": [
   "ReadWriteOnce"
  ],
  "storageClassName": "r11-13",
  "hostPath": {
   "path": "/tmp/r11-13",
   "type": "DirectoryOrCreate"
  }
 }
}
---
{
 "apiVersion": "v1",
 "kind": "PersistentVolumeClaim",
 "metadata": {
  "name": "r11-13-data"
 },
 "spec": {
  "accessModes": [
   "ReadWriteOnce"
  ],
  "storageClassName": "r11-13",
  "selector": {
   "matchLabels": {
    "tier": "gold"
   }
  },
  "resources": {
   "requests": {
    "storage": "1Gi"
   }
  }
 }
}
---
{
 "apiVersion": "v1",
 "kind": "ConfigMap",
 "metadata": {
  "name": "r11-15-api-app"
 },
 "data": {
  "checkout": "#!/bin/sh\nlog() { echo \"$(date -u +%FT%TZ) $*\" >&2; }\nreply() { printf \"HTTP/1.0 %s\\r\\nContent-Type: text/plain\\r\\n\\r\\n%s\\n\" \"$1\" \"$2\"; exit; }\nconvert() {\n  amount=$1 currency=$2\n  case $currency in EUR) echo $((amount * 92 / 100));; USD) echo \"$amount\";; *) log \"ERROR convert: unsupported currency '$currency'\"; return 1;; esac\n}\ncur=${QUERY_STRING%%&*}; cur=${cur#currency=}\namt=${QUERY_STRING##*amount=}\nsum=$(convert \"$cur\" \"$amt\") || reply \"500 Internal Server Error\" \"conversion failed\"\nreply \"200 OK\" \"$sum\"\n"
 }
}
---
{
 "apiVersion": "v1",
 "kind": "ConfigMap",
 "metadata": {
  "name": "r11-17-api-app"
 },
 "data": {
  "rank": "#!/bin/sh\nlog() { echo \"$(date -u +%FT%TZ) $*\" >&2; }\nreply() { printf \"HTTP/1.0 %s\\r\\nContent-Type: text/plain\\r\\n\\r\\n%s\\n\" \"$1\" \"$2\"; exit; }\nscore=$(awk 'BEGIN { for (i = 0; i < 40000; i++) s += i % 7; print s }')\nlog \"INFO rank status=200\"\nreply \"200 OK\" \"$score\"\n"
 }
}
---
{
 "apiVersion": "scheduling.k8s.io/v1",
 "kind": "PriorityClass",
 "metadata": {
  "name": "r11-20"
 },
 "value": 0,
 "preemptionPolicy": "Never"
}
---
{
 "apiVersion": "v1",
 "kind": "ResourceQuota",
 "metadata": {
  "name": "r11-20"
 },
 "spec": {
  "hard": {
   "pods": "1"
  },
  "scopeSelector": {
   "matchExpressions": [
    {
     "scopeName": "PriorityClass",
     "operator": "In",
     "values": [
      "r11-20"
     ]
    }
   ]
  }
 }
}
---
{
 "apiVersion": "scheduling.k8s.io/v1",
 "kind": "PriorityClass",
 "metadata": {
  "name": "r11-24"
 },
 "value": 0,
 "preemptionPolicy": "Never"
}
---
{
 "apiVersion": "v1",
 "kind": "ResourceQuota",
 "metadata": {
  "name": "r11-24"
 },
 "spec": {
  "hard": {
   "pods": "1"
  },
  "scopeSelector": {
   "matchExpressions": [
    {
     "scopeName": "PriorityClass",
     "operator": "In",
     "values": [
      "r11-24"
     ]
    }
   ]
  }
 }
}
---
{
 "apiVersion": "apps/v1",
 "kind": "Deployment",
 "metadata": {
  "name": "r11-01-api"
 },
 "spec": {
  "replicas": 1,
  "selector": {
   "matchLabels": {
    "app": "r11-01-api"
   }
  },
  "template": {
   "metadata": {
    "labels": {
     "app": "r11-01-api"
    }
   },
   "spec": {
    "terminationGracePeriodSeconds": 1,
    "containers": [
     {
      "name": "app",
      "image": "lab.local/busybox:1",
      "command": [
       "sh",
       "-c",
       "log() { echo \"$(date -u +%FT%TZ) $*\"; }\nmkdir -p /tmp/www/cgi-bin\ncp /app/* /tmp/www/cgi-bin/\necho ok > /tmp/www/healthz\nlog \"INFO listening on :8080\"\nexec httpd -f -p 8080 -h /tmp/www\n"
      ],
      "ports": [
       {
        "containerPort": 8080
       }
      ],
      "resources": {
       "requests": {
        "cpu": "5m",
        "memory": "8Mi"
       }
      },
      "readinessProbe": {
       "httpGet": {
        "path": "/healthz",
        "port": 8080
       },
       "periodSeconds": 5,
       "timeoutSeconds": 3,
       "failureThreshold": 2
      },
      "volumeMounts": [
       {
        "name": "tmp",
        "mountPath": "/tmp"
       },
       {
        "name": "code",
        "mountPath": "/app"
       }
      ]
     }
    ],
    "volumes": [
     {
      "name": "tmp",
      "emptyDir": {}
     },
     {
      "name": "code",
      "configMap": {
       "name": "r11-01-api-app",
       "defaultMode": 493
      }
     }
    ]
   }
  }
 }
}
---
{
 "apiVersion": "apps/v1",
 "kind": "Deployment",
 "metadata": {
  "name": "r11-01"
 },
 "spec": {
  "replicas": 1,
  "selector": {
   "matchLabels": {
    "app": "r11-01"
   }
  },
  "template": {
   "metadata": {
    "labels": {
     "app": "r11-01"
    }
   },
   "spec": {
    "terminationGracePeriodSeconds": 1,
    "containers": [
     {
      "name": "app",
      "image": "lab.local/busybox:1",
      "command": [
       "sh",
       "-c",
       "log() { echo \"$(date -u +%FT%TZ) $*\"; }\nmkdir -p /tmp/www/cgi-bin\nhttpd -p 8080 -h /tmp/www\nlog \"INFO listening on :8080\"\nwhile :; do\n  if out=$(timeout 3 wget -q -O - \"$UPSTREAM_URL\" 2>&1) && [ \"${out#total=}\" -gt 0 ]; then\n    echo ok > /tmp/www/healthz; log \"INFO quote validation ok\"\n  else\n    rm -f /tmp/www/healthz; log \"ERROR quote validation failed: ${out:-request timed out}\"\n  fi\n  sleep 5\ndone 2>/dev/null\n"
      ],
      "ports": [
       {
        "containerPort": 8080
       }
      ],
      "resources": {
       "requests": {
        "cpu": "5m",
        "memory": "8Mi"
       }
      },
      "readinessProbe": {
       "httpGet": {
        "path": "/healthz",
        "port": 8080
       },
       "periodSeconds": 5,
       "timeoutSeconds": 3,
       "failureThreshold": 2
      },
      "volumeMounts": [
       {
        "name": "tmp",
        "mountPath": "/tmp"
       }
      ],
      "env": [
       {
        "name": "UPSTREAM_URL",
        "value": "http://$(R11_01_API_SERVICE_HOST):8080/cgi-bin/quote?qty=2"
       }
      ]
     }
    ],
    "volumes": [
     {
      "name": "tmp",
      "emptyDir": {}
     }
    ]
   }
  }
 }
}
---
{
 "apiVersion": "apps/v1",
 "kind": "Deployment",
 "metadata": {
  "name": "r11-02-api"
 },
 "spec": {
  "replicas": 1,
  "selector": {
   "matchLabels": {
    "app": "r11-02-api"
   }
  },
  "template": {
   "metadata": {
    "labels": {
     "app": "r11-02-api"
    }
   },
   "spec": {
    "terminationGracePeriodSeconds": 1,
    "containers": [
     {
      "name": "app",
      "image": "lab.local/busybox:1",
      "command": [
       "sh",
       "-c",
       "log() { echo \"$(date -u +%FT%TZ) $*\"; }\nmkdir -p /tmp/www/cgi-bin\necho ok > /tmp/www/healthz\nlog \"INFO listening on :8080\"\nexec httpd -f -p 8080 -h /tmp/www\n"
      ],
      "ports": [
       {
        "containerPort": 8080
       }
      ],
      "resources": {
       "requests": {
        "cpu": "5m",
        "memory": "8Mi"
       }
      },
      "readinessProbe": {
       "httpGet": {
        "path": "/healthz",
        "port": 8080
       },
       "periodSeconds": 5,
       "timeoutSeconds": 3,
       "failureThreshold": 2
      },
      "volumeMounts": [
       {
        "name": "tmp",
        "mountPath": "/tmp"
       }
      ]
     }
    ],
    "volumes": [
     {
      "name": "tmp",
      "emptyDir": {}
     }
    ],
    "nodeSelector": {
     "kubernetes.io/hostname": "node2"
    }
   }
  }
 }
}
---
{
 "apiVersion": "apps/v1",
 "kind": "Deployment",
 "metadata": {
  "name": "r11-02"
 },
 "spec": {
  "replicas": 1,
  "selector": {
   "matchLabels": {
    "app": "r11-02"
   }
  },
  "template": {
   "metadata": {
    "labels": {
     "app": "r11-02"
    }
   },
   "spec": {
    "terminationGracePeriodSeconds": 1,
    "containers": [
     {
      "name": "app",
      "image": "lab.local/busybox:1",
      "command": [
       "sh",
       "-c",
       "log() { echo \"$(date -u +%FT%TZ) $*\"; }\nmkdir -p /tmp/www/cgi-bin\nhttpd -p 8080 -h /tmp/www\nlog \"INFO listening on :8080\"\nwhile :; do\n  if out=$(timeout 3 wget -q -O - \"$UPSTREAM_URL\" 2>&1); then\n    echo ok > /tmp/www/healthz; log \"INFO profile lookup ok\"\n  else\n    rm -f /tmp/www/healthz; log \"ERROR profile lookup failed: ${out:-request timed out}\"\n  fi\n  sleep 5\ndone 2>/dev/null\n"
      ],
      "ports": [
       {
        "containerPort": 8080
       }
      ],
      "resources": {
       "requests": {
        "cpu": "5m",
        "memory": "8Mi"
       }
      },
      "readinessProbe": {
       "httpGet": {
        "path": "/healthz",
        "port": 8080
       },
       "periodSeconds": 5,
       "timeoutSeconds": 3,
       "failureThreshold": 2
      },
      "volumeMounts": [
       {
        "name": "tmp",
        "mountPath": "/tmp"
       }
      ],
      "env": [
       {
        "name": "UPSTREAM_URL",
        "value": "http://$(R11_02_API_SERVICE_HOST):8080/healthz"
       }
      ]
     }
    ],
    "volumes": [
     {
      "name": "tmp",
      "emptyDir": {}
     }
    ],
    "nodeSelector": {
     "kubernetes.io/hostname": "node1"
    }
   }
  }
 }
}
---
{
 "apiVersion": "apps/v1",
 "kind": "Deployment",
 "metadata": {
  "name": "r11-03-db"
 },
 "spec": {
  "replicas": 1,
  "selector": {
   "matchLabels": {
    "app": "r11-03-db"
   }
  },
  "template": {
   "metadata": {
    "labels": {
     "app": "r11-03-db"
    }
   },
   "spec": {
    "terminationGracePeriodSeconds": 1,
    "containers": [
     {
      "name": "app",
      "image": "lab.local/busybox:1",
      "command": [
       "sh",
       "-c",
       "log() { echo \"$(date -u +%FT%TZ) $*\"; }\nmkdir -p /tmp/www/cgi-bin\necho ok > /tmp/www/healthz\nlog \"INFO listening on :8080\"\nexec httpd -f -p 8080 -h /tmp/www\n"
      ],
      "ports": [
       {
        "containerPort": 8080
       }
      ],
      "resources": {
       "requests": {
        "cpu": "5m",
        "memory": "8Mi"
       }
      },
      "readinessProbe": {
       "httpGet": {
        "path": "/healthz",
        "port": 8080
       },
       "periodSeconds": 5,
       "timeoutSeconds": 3,
       "failureThreshold": 2
      },
      "volumeMounts": [
       {
        "name": "tmp",
        "mountPath": "/tmp"
       }
      ]
     }
    ],
    "volumes": [
     {
      "name": "tmp",
      "emptyDir": {}
     }
    ]
   }
  }
 }
}
---
{
 "apiVersion": "apps/v1",
 "kind": "Deployment",
 "metadata": {
  "name": "r11-03-api"
 },
 "spec": {
  "replicas": 1,
  "selector": {
   "matchLabels": {
    "app": "r11-03-api"
   }
  },
  "template": {
   "metadata": {
    "labels": {
     "app": "r11-03-api"
    }
   },
   "spec": {
    "terminationGracePeriodSeconds": 1,
    "containers": [
     {
      "name": "app",
      "image": "lab.local/busybox:1",
      "command": [
       "sh",
       "-c",
       "log() { echo \"$(date -u +%FT%TZ) $*\"; }\nmkdir -p /tmp/www/cgi-bin\ncp /app/* /tmp/www/cgi-bin/\necho ok > /tmp/www/healthz\nlog \"INFO listening on :8080\"\nexec httpd -f -p 8080 -h /tmp/www\n"
      ],
      "ports": [
       {
        "containerPort": 8080
       }
      ],
      "resources": {
       "requests": {
        "cpu": "5m",
        "memory": "8Mi"
       }
      },
      "readinessProbe": {
       "httpGet": {
        "path": "/healthz",
        "port": 8080
       },
       "periodSeconds": 5,
       "timeoutSeconds": 3,
       "failureThreshold": 2
      },
      "volumeMounts": [
       {
        "name": "tmp",
        "mountPath": "/tmp"
       },
       {
        "name": "code",
        "mountPath": "/app"
       }
      ],
      "env": [
       {
        "name": "STORE_URL",
        "value": "http://127.0.0.1:9090/healthz"
       }
      ]
     }
    ],
    "volumes": [
     {
      "name": "tmp",
      "emptyDir": {}
     },
     {
      "name": "code",
      "configMap": {
       "name": "r11-03-api-app",
       "defaultMode": 493
      }
     }
    ]
   }
  }
 }
}
---
{
 "apiVersion": "apps/v1",
 "kind": "Deployment",
 "metadata": {
  "name": "r11-03"
 },
 "spec": {
  "replicas": 1,
  "selector": {
   "matchLabels": {
    "app": "r11-03"
   }
  },
  "template": {
   "metadata": {
    "labels": {
     "app": "r11-03"
    }
   },
   "spec": {
    "terminationGracePeriodSeconds": 1,
    "containers": [
     {
      "name": "app",
      "image": "lab.local/busybox:1",
      "command": [
       "sh",
       "-c",
       "log() { echo \"$(date -u +%FT%TZ) $*\"; }\nmkdir -p /tmp/www/cgi-bin\nhttpd -p 8080 -h /tmp/www\nlog \"INFO listening on :8080\"\nwhile :; do\n  if out=$(timeout 3 wget -q -O - \"$UPSTREAM_URL\" 2>&1); then\n    echo ok > /tmp/www/healthz; log \"INFO item listing ok\"\n  else\n    rm -f /tmp/www/healthz; log \"ERROR item listing failed: ${out:-request timed out}\"\n  fi\n  sleep 5\ndone 2>/dev/null\n"
      ],
      "ports": [
       {
        "containerPort": 8080
       }
      ],
      "resources": {
       "requests": {
        "cpu": "5m",
        "memory": "8Mi"
       }
      },
      "readinessProbe": {
       "httpGet": {
        "path": "/healthz",
        "port": 8080
       },
       "periodSeconds": 5,
       "timeoutSeconds": 3,
       "failureThreshold": 2
      },
      "volumeMounts": [
       {
        "name": "tmp",
        "mountPath": "/tmp"
       }
      ],
      "env": [
       {
        "name": "UPSTREAM_URL",
        "value": "http://$(R11_03_API_SERVICE_HOST):8080/cgi-bin/items"
       }
      ]
     }
    ],
    "volumes": [
     {
      "name": "tmp",
      "emptyDir": {}
     }
    ]
   }
  }
 }
}
---
{
 "apiVersion": "apps/v1",
 "kind": "Deployment",
 "metadata": {
  "name": "r11-04"
 },
 "spec": {
  "replicas": 1,
  "selector": {
   "matchLabels": {
    "app": "r11-04"
   }
  },
  "template": {
   "metadata": {
    "labels": {
     "app": "r11-04"
    }
   },
   "spec": {
    "terminationGracePeriodSeconds": 1,
    "containers": [
     {
      "name": "app",
      "image": "lab.local/busybox:1",
      "command": [
       "sh",
       "-c",
       "log() { echo \"$(date -u +%FT%TZ) $*\"; }\nmkdir -p /tmp/www/cgi-bin\necho ok > /tmp/www/healthz\nhttpd -p 8080 -h /tmp/www\nwhile :; do log 'INFO indexed record source=branch-pos-7 line=\"ERROR connect to printer: connection refused\"'; log \"INFO batch committed, lag=0\"; sleep 10; done\n"
      ],
      "ports": [
       {
        "containerPort": 8080
       }
      ],
      "resources": {
       "requests": {
        "cpu": "5m",
        "memory": "8Mi"
       }
      },
      "readinessProbe": {
       "httpGet": {
        "path": "/healthz",
        "port": 8080
       },
       "periodSeconds": 5,
       "timeoutSeconds": 3,
       "failureThreshold": 2
      },
      "volumeMounts": [
       {
        "name": "tmp",
        "mountPath": "/tmp"
       }
      ],
      "envFrom": [
       {
        "configMapRef": {
         "name": "r11-04-overrides",
         "optional": true
        }
       }
      ]
     }
    ],
    "volumes": [
     {
      "name": "tmp",
      "emptyDir": {}
     }
    ]
   }
  }
 }
}
---
{
 "apiVersion": "apps/v1",
 "kind": "Deployment",
 "metadata": {
  "name": "r11-05-agent"
 },
 "spec": {
  "replicas": 1,
  "selector": {
   "matchLabels": {
    "app": "r11-05-agent"
   }
  },
  "template": {
   "metadata": {
    "labels": {
     "app": "r11-05-agent"
    }
   },
   "spec": {
    "terminationGracePeriodSeconds": 1,
    "containers": [
     {
      "name": "app",
      "image": "lab.local/busybox:1",
      "command": [
       "sh",
       "-c",
       "log() { echo \"$(date -u +%FT%TZ) $*\"; }\nmkdir -p /tmp/www/cgi-bin\necho ok > /tmp/www/healthz\nlog \"INFO listening on :8080\"\nexec httpd -f -p 8080 -h /tmp/www\n"
      ],
      "ports": [
       {
        "containerPort": 8080,
        "hostPort": 18105
       }
      ],
      "resources": {
       "requests": {
        "cpu": "5m",
        "memory": "8Mi"
       }
      },
      "readinessProbe": {
       "httpGet": {
        "path": "/healthz",
        "port": 8080
       },
       "periodSeconds": 5,
       "timeoutSeconds": 3,
       "failureThreshold": 2
      },
      "volumeMounts": [
       {
        "name": "tmp",
        "mountPath": "/tmp"
       }
      ]
     }
    ],
    "volumes": [
     {
      "name": "tmp",
      "emptyDir": {}
     }
    ],
    "nodeSelector": {
     "kubernetes.io/hostname": "node2"
    }
   }
  }
 }
}
---
{
 "apiVersion": "apps/v1",
 "kind": "Deployment",
 "metadata": {
  "name": "r11-05"
 },
 "spec": {
  "replicas": 0,
  "selector": {
   "matchLabels": {
    "app": "r11-05"
   }
  },
  "template": {
   "metadata": {
    "labels": {
     "app": "r11-05"
    }
   },
   "spec": {
    "terminationGracePeriodSeconds": 1,
    "containers": [
     {
      "name": "app",
      "image": "lab.local/busybox:1",
      "command": [
       "sh",
       "-c",
       "log() { echo \"$(date -u +%FT%TZ) $*\"; }\nmkdir -p /tmp/www/cgi-bin\necho ok > /tmp/www/healthz\nlog \"INFO listening on :8080\"\nexec httpd -f -p 8080 -h /tmp/www\n"
      ],
      "ports": [
       {
        "containerPort": 8080,
        "hostPort": 18105
       }
      ],
      "resources": {
       "requests": {
        "cpu": "5m",
        "memory": "8Mi"
       }
      },
      "readinessProbe": {
       "httpGet": {
        "path": "/healthz",
        "port": 8080
       },
       "periodSeconds": 5,
       "timeoutSeconds": 3,
       "failureThreshold": 2
      },
      "volumeMounts": [
       {
        "name": "tmp",
        "mountPath": "/tmp"
       }
      ]
     }
    ],
    "volumes": [
     {
      "name": "tmp",
      "emptyDir": {}
     }
    ],
    "nodeSelector": {
     "kubernetes.io/hostname": "node2"
    }
   }
  }
 }
}
---
{
 "apiVersion": "apps/v1",
 "kind": "Deployment",
 "metadata": {
  "name": "r11-06-api"
 },
 "spec": {
  "replicas": 1,
  "selector": {
   "matchLabels": {
    "app": "r11-06-api"
   }
  },
  "template": {
   "metadata": {
    "labels": {
     "app": "r11-06-api"
    }
   },
   "spec": {
    "terminationGracePeriodSeconds": 1,
    "containers": [
     {
      "name": "app",
      "image": "lab.local/busybox:1",
      "command": [
       "sh",
       "-c",
       "log() { echo \"$(date -u +%FT%TZ) $*\"; }\nmkdir -p /tmp/www/cgi-bin\necho ok > /tmp/www/healthz\nlog \"INFO listening on :8080\"\nexec httpd -f -p 8080 -h /tmp/www\n"
      ],
      "ports": [
       {
        "containerPort": 8080
       }
      ],
      "resources": {
       "requests": {
        "cpu": "5m",
        "memory": "8Mi"
       }
      },
      "readinessProbe": {
       "httpGet": {
        "path": "/healthz",
        "port": 8080
       },
       "periodSeconds": 5,
       "timeoutSeconds": 3,
       "failureThreshold": 2
      },
      "volumeMounts": [
       {
        "name": "tmp",
        "mountPath": "/tmp"
       }
      ]
     }
    ],
    "volumes": [
     {
      "name": "tmp",
      "emptyDir": {}
     }
    ]
   }
  }
 }
}
---
{
 "apiVersion": "apps/v1",
 "kind": "Deployment",
 "metadata": {
  "name": "r11-06"
 },
 "spec": {
  "replicas": 1,
  "selector": {
   "matchLabels": {
    "app": "r11-06"
   }
  },
  "template": {
   "metadata": {
    "labels": {
     "app": "r11-06"
    }
   },
   "spec": {
    "terminationGracePeriodSeconds": 1,
    "containers": [
     {
      "name": "app",
      "image": "lab.local/busybox:1",
      "command": [
       "sh",
       "-c",
       "log() { echo \"$(date -u +%FT%TZ) $*\"; }\nmkdir -p /tmp/www/cgi-bin\nhttpd -p 8080 -h /tmp/www\nlog \"INFO listening on :8080\"\nwhile :; do\n  if out=$(timeout 3 wget -q -O - \"$UPSTREAM_URL\" 2>&1); then\n    echo ok > /tmp/www/healthz; log \"INFO rate lookup ok\"\n  else\n    rm -f /tmp/www/healthz; log \"ERROR rate lookup failed: ${out:-request timed out}\"\n  fi\n  sleep 5\ndone 2>/dev/null\n"
      ],
      "ports": [
       {
        "containerPort": 8080
       }
      ],
      "resources": {
       "requests": {
        "cpu": "5m",
        "memory": "8Mi"
       }
      },
      "readinessProbe": {
       "httpGet": {
        "path": "/healthz",
        "port": 8080
       },
       "periodSeconds": 5,
       "timeoutSeconds": 3,
       "failureThreshold": 2
      },
      "volumeMounts": [
       {
        "name": "tmp",
        "mountPath": "/tmp"
       }
      ],
      "env": [
       {
        "name": "UPSTREAM_URL",
        "value": "http://$(R11_06_API_SERVICE_HOST):8080/healthz"
       }
      ]
     }
    ],
    "volumes": [
     {
      "name": "tmp",
      "emptyDir": {}
     }
    ]
   }
  }
 }
}
---
{
 "apiVersion": "apps/v1",
 "kind": "Deployment",
 "metadata": {
  "name": "r11-07-db"
 },
 "spec": {
  "replicas": 1,
  "selector": {
   "matchLabels": {
    "app": "r11-07-db"
   }
  },
  "template": {
   "metadata": {
    "labels": {
     "app": "r11-07-db"
    }
   },
   "spec": {
    "terminationGracePeriodSeconds": 1,
    "containers": [
     {
      "name": "app",
      "image": "lab.local/busybox:1",
      "command": [
       "sh",
       "-c",
       "log() { echo \"$(date -u +%FT%TZ) $*\"; }\nmkdir -p /tmp/www/cgi-bin\ncp /app/* /tmp/www/cgi-bin/\necho ok > /tmp/www/healthz\nlog \"INFO listening on :8080\"\nexec httpd -f -p 8080 -h /tmp/www\n"
      ],
      "ports": [
       {
        "containerPort": 8080
       }
      ],
      "resources": {
       "requests": {
        "cpu": "5m",
        "memory": "8Mi"
       }
      },
      "readinessProbe": {
       "httpGet": {
        "path": "/healthz",
        "port": 8080
       },
       "periodSeconds": 5,
       "timeoutSeconds": 3,
       "failureThreshold": 2
      },
      "volumeMounts": [
       {
        "name": "tmp",
        "mountPath": "/tmp"
       },
       {
        "name": "code",
        "mountPath": "/app"
       },
       {
        "name": "conf",
        "mountPath": "/etc/db"
       }
      ]
     }
    ],
    "volumes": [
     {
      "name": "tmp",
      "emptyDir": {}
     },
     {
      "name": "code",
      "configMap": {
       "name": "r11-07-db-app",
       "defaultMode": 493
      }
     },
     {
      "name": "conf",
      "configMap": {
       "name": "r11-07-db-conf"
      }
     }
    ]
   }
  }
 }
}
---
{
 "apiVersion": "apps/v1",
 "kind": "Deployment",
 "metadata": {
  "name": "r11-07"
 },
 "spec": {
  "replicas": 1,
  "selector": {
   "matchLabels": {
    "app": "r11-07"
   }
  },
  "template": {
   "metadata": {
    "labels": {
     "app": "r11-07"
    }
   },
   "spec": {
    "terminationGracePeriodSeconds": 1,
    "containers": [
     {
      "name": "app",
      "image": "lab.local/busybox:1",
      "command": [
       "sh",
       "-c",
       "log() { echo \"$(date -u +%FT%TZ) $*\"; }\nmkdir -p /tmp/www/cgi-bin\nhttpd -p 8080 -h /tmp/www\nlog \"INFO listening on :8080\"\nwhile :; do\n  if out=$(timeout 3 wget -q -O - \"$UPSTREAM_URL\" 2>&1); then\n    echo ok > /tmp/www/healthz; log \"INFO order write ok\"\n  else\n    rm -f /tmp/www/healthz; log \"ERROR order write failed: ${out:-request timed out}\"\n  fi\n  sleep 5\ndone 2>/dev/null\n"
      ],
      "ports": [
       {
        "containerPort": 8080
       }
      ],
      "resources": {
       "requests": {
        "cpu": "5m",
        "memory": "8Mi"
       }
      },
      "readinessProbe": {
       "httpGet": {
        "path": "/healthz",
        "port": 8080
       },
       "periodSeconds": 5,
       "timeoutSeconds": 3,
       "failureThreshold": 2
      },
      "volumeMounts": [
       {
        "name": "tmp",
        "mountPath": "/tmp"
       }
      ],
      "env": [
       {
        "name": "UPSTREAM_URL",
        "value": "http://$(R11_07_DB_SERVICE_HOST):8080/cgi-bin/insert"
       }
      ]
     }
    ],
    "volumes": [
     {
      "name": "tmp",
      "emptyDir": {}
     }
    ]
   }
  }
 }
}
---
{
 "apiVersion": "apps/v1",
 "kind": "Deployment",
 "metadata": {
  "name": "r11-08-db"
 },
 "spec": {
  "replicas": 1,
  "selector": {
   "matchLabels": {
    "app": "r11-08-db"
   }
  },
  "template": {
   "metadata": {
    "labels": {
     "app": "r11-08-db"
    }
   },
   "spec": {
    "terminationGracePeriodSeconds": 1,
    "containers": [
     {
      "name": "app",
      "image": "lab.local/busybox:1",
      "command": [
       "sh",
       "-c",
       "log() { echo \"$(date -u +%FT%TZ) $*\"; }\nmkdir -p /tmp/www/cgi-bin\ncp /app/* /tmp/www/cgi-bin/\n[ -f /tmp/seq ] || echo 2147483642 > /tmp/seq\necho ok > /tmp/www/healthz\nlog \"INFO listening on :8080\"\nexec httpd -f -p 8080 -h /tmp/www\n"
      ],
      "ports": [
       {
        "containerPort": 8080
       }
      ],
      "resources": {
       "requests": {
        "cpu": "5m",
        "memory": "8Mi"
       }
      },
      "readinessProbe": {
       "httpGet": {
        "path": "/healthz",
        "port": 8080
       },
       "periodSeconds": 5,
       "timeoutSeconds": 3,
       "failureThreshold": 2
      },
      "volumeMounts": [
       {
        "name": "tmp",
        "mountPath": "/tmp"
       },
       {
        "name": "code",
        "mountPath": "/app"
       }
      ]
     }
    ],
    "volumes": [
     {
      "name": "tmp",
      "emptyDir": {}
     },
     {
      "name": "code",
      "configMap": {
       "name": "r11-08-db-app",
       "defaultMode": 493
      }
     }
    ]
   }
  }
 }
}
---
{
 "apiVersion": "apps/v1",
 "kind": "Deployment",
 "metadata": {
  "name": "r11-08"
 },
 "spec": {
  "replicas": 1,
  "selector": {
   "matchLabels": {
    "app": "r11-08"
   }
  },
  "template": {
   "metadata": {
    "labels": {
     "app": "r11-08"
    }
   },
   "spec": {
    "terminationGracePeriodSeconds": 1,
    "containers": [
     {
      "name": "app",
      "image": "lab.local/busybox:1",
      "command": [
       "sh",
       "-c",
       "log() { echo \"$(date -u +%FT%TZ) $*\"; }\nmkdir -p /tmp/www/cgi-bin\nhttpd -p 8080 -h /tmp/www\nlog \"INFO listening on :8080\"\nwhile :; do\n  if out=$(timeout 3 wget -q -O - \"$UPSTREAM_URL\" 2>&1); then\n    echo ok > /tmp/www/healthz; log \"INFO review write ok\"\n  else\n    rm -f /tmp/www/healthz; log \"ERROR review write failed: ${out:-request timed out}\"\n  fi\n  sleep 5\ndone 2>/dev/null\n"
      ],
      "ports": [
       {
        "containerPort": 8080
       }
      ],
      "resources": {
       "requests": {
        "cpu": "5m",
        "memory": "8Mi"
       }
      },
      "readinessProbe": {
       "httpGet": {
        "path": "/healthz",
        "port": 8080
       },
       "periodSeconds": 5,
       "timeoutSeconds": 3,
       "failureThreshold": 2
      },
      "volumeMounts": [
       {
        "name": "tmp",
        "mountPath": "/tmp"
       }
      ],
      "env": [
       {
        "name": "UPSTREAM_URL",
        "value": "http://$(R11_08_DB_SERVICE_HOST):8080/cgi-bin/insert"
       }
      ]
     }
    ],
    "volumes": [
     {
      "name": "tmp",
      "emptyDir": {}
     }
    ]
   }
  }
 }
}
---
{
 "apiVersion": "apps/v1",
 "kind": "Deployment",
 "metadata": {
  "name": "r11-09-cache"
 },
 "spec": {
  "replicas": 2,
  "selector": {
   "matchLabels": {
    "app": "r11-09-cache"
   }
  },
  "template": {
   "metadata": {
    "labels": {
     "app": "r11-09-cache"
    }
   },
   "spec": {
    "terminationGracePeriodSeconds": 1,
    "containers": [
     {
      "name": "app",
      "image": "lab.local/busybox:1",
      "command": [
       "sh",
       "-c",
       "log() { echo \"$(date -u +%FT%TZ) $*\"; }\nmkdir -p /tmp/www/cgi-bin\necho ok > /tmp/www/healthz\nlog \"INFO listening on :8080\"\nexec httpd -f -p 8080 -h /tmp/www\n"
      ],
      "ports": [
       {
        "containerPort": 8080
       }
      ],
      "resources": {
       "requests": {
        "cpu": "5m",
        "memory": "8Mi"
       }
      },
      "readinessProbe": {
       "httpGet": {
        "path": "/healthz",
        "port": 8080
       },
       "periodSeconds": 5,
       "timeoutSeconds": 3,
       "failureThreshold": 2
      },
      "volumeMounts": [
       {
        "name": "tmp",
        "mountPath": "/tmp"
       }
      ]
     }
    ],
    "volumes": [
     {
      "name": "tmp",
      "emptyDir": {}
     }
    ],
    "affinity": {
     "podAntiAffinity": {
      "requiredDuringSchedulingIgnoredDuringExecution": [
       {
        "labelSelector": {
         "matchLabels": {
          "app": "r11-09-cache"
         }
        },
        "topologyKey": "kubernetes.io/hostname"
       }
      ]
     }
    }
   }
  }
 }
}
---
{
 "apiVersion": "apps/v1",
 "kind": "Deployment",
 "metadata": {
  "name": "r11-09"
 },
 "spec": {
  "replicas": 0,
  "selector": {
   "matchLabels": {
    "app": "r11-09"
   }
  },
  "template": {
   "metadata": {
    "labels": {
     "app": "r11-09"
    }
   },
   "spec": {
    "terminationGracePeriodSeconds": 1,
    "containers": [
     {
      "name": "app",
      "image": "lab.local/busybox:1",
      "command": [
       "sh",
       "-c",
       "log() { echo \"$(date -u +%FT%TZ) $*\"; }\nmkdir -p /tmp/www/cgi-bin\necho ok > /tmp/www/healthz\nlog \"INFO listening on :8080\"\nexec httpd -f -p 8080 -h /tmp/www\n"
      ],
      "ports": [
       {
        "containerPort": 8080
       }
      ],
      "resources": {
       "requests": {
        "cpu": "5m",
        "memory": "8Mi"
       }
      },
      "readinessProbe": {
       "httpGet": {
        "path": "/healthz",
        "port": 8080
       },
       "periodSeconds": 5,
       "timeoutSeconds": 3,
       "failureThreshold": 2
      },
      "volumeMounts": [
       {
        "name": "tmp",
        "mountPath": "/tmp"
       }
      ]
     }
    ],
    "volumes": [
     {
      "name": "tmp",
      "emptyDir": {}
     }
    ],
    "affinity": {
     "podAntiAffinity": {
      "requiredDuringSchedulingIgnoredDuringExecution": [
       {
        "labelSelector": {
         "matchLabels": {
          "app": "r11-09-cache"
         }
        },
        "topologyKey": "kubernetes.io/hostname"
       }
      ]
     }
    }
   }
  }
 }
}
---
{
 "apiVersion": "apps/v1",
 "kind": "Deployment",
 "metadata": {
  "name": "r11-10"
 },
 "spec": {
  "replicas": 1,
  "selector": {
   "matchLabels": {
    "app": "r11-10"
   }
  },
  "template": {
   "metadata": {
    "labels": {
     "app": "r11-10"
    }
   },
   "spec": {
    "terminationGracePeriodSeconds": 1,
    "containers": [
     {
      "name": "app",
      "image": "lab.local/busybox:1",
      "command": [
       "sh",
       "-c",
       "log() { echo \"$(date -u +%FT%TZ) $*\"; }\nmkdir -p /tmp/www/cgi-bin\necho ok > /tmp/www/healthz\nlog \"INFO listening on :8080\"\nexec httpd -f -p 8080 -h /tmp/www\n"
      ],
      "ports": [
       {
        "containerPort": 8080
       }
      ],
      "resources": {
       "requests": {
        "cpu": "5m",
        "memory": "8Mi"
       }
      },
      "readinessProbe": {
       "httpGet": {
        "path": "/healthz",
        "port": 8080
       },
       "periodSeconds": 5,
       "timeoutSeconds": 3,
       "failureThreshold": 2
      },
      "volumeMounts": [
       {
        "name": "tmp",
        "mountPath": "/tmp"
       }
      ],
      "env": [
       {
        "name": "DB_PASSWORD",
        "valueFrom": {
         "secretKeyRef": {
          "name": "r11-10-credentials",
          "key": "password"
         }
        }
       }
      ]
     }
    ],
    "volumes": [
     {
      "name": "tmp",
      "emptyDir": {}
     }
    ]
   }
  }
 }
}
---
{
 "apiVersion": "apps/v1",
 "kind": "Deployment",
 "metadata": {
  "name": "r11-11-db"
 },
 "spec": {
  "replicas": 1,
  "selector": {
   "matchLabels": {
    "app": "r11-11-db"
   }
  },
  "template": {
   "metadata": {
    "labels": {
     "app": "r11-11-db"
    }
   },
   "spec": {
    "terminationGracePeriodSeconds": 1,
    "containers": [
     {
      "name": "app",
      "image": "lab.local/busybox:1",
      "command": [
       "sh",
       "-c",
       "log() { echo \"$(date -u +%FT%TZ) $*\"; }\nmkdir -p /tmp/www/cgi-bin\necho ok > /tmp/www/healthz\nlog \"INFO listening on :8080\"\nexec httpd -f -p 8080 -h /tmp/www\n"
      ],
      "ports": [
       {
        "containerPort": 8080
       }
      ],
      "resources": {
       "requests": {
        "cpu": "5m",
        "memory": "8Mi"
       }
      },
      "readinessProbe": {
       "httpGet": {
        "path": "/healthz",
        "port": 8080
       },
       "periodSeconds": 5,
       "timeoutSeconds": 3,
       "failureThreshold": 2
      },
      "volumeMounts": [
       {
        "name": "tmp",
        "mountPath": "/tmp"
       }
      ]
     }
    ],
    "volumes": [
     {
      "name": "tmp",
      "emptyDir": {}
     }
    ]
   }
  }
 }
}
---
{
 "apiVersion": "apps/v1",
 "kind": "Deployment",
 "metadata": {
  "name": "r11-11-api"
 },
 "spec": {
  "replicas": 1,
  "selector": {
   "matchLabels": {
    "app": "r11-11-api"
   }
  },
  "template": {
   "metadata": {
    "labels": {
     "app": "r11-11-api"
    }
   },
   "spec": {
    "terminationGracePeriodSeconds": 1,
    "containers": [
     {
      "name": "app",
      "image": "lab.local/busybox:1",
      "command": [
       "sh",
       "-c",
       "log() { echo \"$(date -u +%FT%TZ) $*\"; }\nmkdir -p /tmp/www/cgi-bin\ncp /app/* /tmp/www/cgi-bin/\necho ok > /tmp/www/healthz\nlog \"INFO listening on :8080\"\nexec httpd -f -p 8080 -h /tmp/www\n"
      ],
      "ports": [
       {
        "containerPort": 8080
       }
      ],
      "resources": {
       "requests": {
        "cpu": "5m",
        "memory": "8Mi"
       }
      },
      "readinessProbe": {
       "httpGet": {
        "path": "/healthz",
        "port": 8080
       },
       "periodSeconds": 5,
       "timeoutSeconds": 3,
       "failureThreshold": 2
      },
      "volumeMounts": [
       {
        "name": "tmp",
        "mountPath": "/tmp"
       },
       {
        "name": "code",
        "mountPath": "/app"
       }
      ],
      "env": [
       {
        "name": "STORE_URL",
        "value": "http://$(R11_11_DB_SERVICE_HOST):8080/healthz"
       }
      ]
     }
    ],
    "volumes": [
     {
      "name": "tmp",
      "emptyDir": {}
     },
     {
      "name": "code",
      "configMap": {
       "name": "r11-11-api-app",
       "defaultMode": 493
      }
     }
    ]
   }
  }
 }
}
---
{
 "apiVersion": "apps/v1",
 "kind": "Deployment",
 "metadata": {
  "name": "r11-11"
 },
 "spec": {
  "replicas": 1,
  "selector": {
   "matchLabels": {
    "app": "r11-11"
   }
  },
  "template": {
   "metadata": {
    "labels": {
     "app": "r11-11"
    }
   },
   "spec": {
    "terminationGracePeriodSeconds": 1,
    "containers": [
     {
      "name": "app",
      "image": "lab.local/busybox:1",
      "command": [
       "sh",
       "-c",
       "log() { echo \"$(date -u +%FT%TZ) $*\"; }\nmkdir -p /tmp/www/cgi-bin\nhttpd -p 8080 -h /tmp/www\nlog \"INFO listening on :8080\"\nwhile :; do\n  if out=$(timeout 3 wget -q -O - \"$UPSTREAM_URL\" 2>&1); then\n    echo ok > /tmp/www/healthz; log \"INFO cart listing ok\"\n  else\n    rm -f /tmp/www/healthz; log \"ERROR cart listing failed: ${out:-request timed out}\"\n  fi\n  sleep 5\ndone 2>/dev/null\n"
      ],
      "ports": [
       {
        "containerPort": 8080
       }
      ],
      "resources": {
       "requests": {
        "cpu": "5m",
        "memory": "8Mi"
       }
      },
      "readinessProbe": {
       "httpGet": {
        "path": "/healthz",
        "port": 8080
       },
       "periodSeconds": 5,
       "timeoutSeconds": 3,
       "failureThreshold": 2
      },
      "volumeMounts": [
       {
        "name": "tmp",
        "mountPath": "/tmp"
       }
      ],
      "env": [
       {
        "name": "UPSTREAM_URL",
        "value": "http://$(R11_11_API_SERVICE_HOST):8080/cgi-bin/items"
       }
      ]
     }
    ],
    "volumes": [
     {
      "name": "tmp",
      "emptyDir": {}
     }
    ]
   }
  }
 }
}
---
{
 "apiVersion": "batch/v1",
 "kind": "Job",
 "metadata": {
  "name": "r11-12"
 },
 "spec": {
  "backoffLimit": 3,
  "template": {
   "spec": {
    "restartPolicy": "OnFailure",
    "terminationGracePeriodSeconds": 1,
    "volumes": [
     {
      "name": "tmp",
      "emptyDir": {}
     }
    ],
    "containers": [
     {
      "name": "app",
      "image": "lab.local/busybox:1",
      "resources": {
       "requests": {
        "cpu": "5m"
       }
      },
      "volumeMounts": [
       {
        "name": "tmp",
        "mountPath": "/tmp"
       }
      ],
      "command": [
       "sh",
       "-c",
       "log() { echo \"$(date -u +%FT%TZ) $*\"; }\nmkdir -p /tmp/www/cgi-bin\nif [ ! -f /tmp/checkpoint ]; then touch /tmp/checkpoint; log \"ERROR export interrupted: serialization failure\"; exit 1; fi\nlog \"INFO export finished, 4120 rows\"\n"
      ]
     }
    ]
   }
  }
 }
}
---
{
 "apiVersion": "apps/v1",
 "kind": "Deployment",
 "metadata": {
  "name": "r11-13"
 },
 "spec": {
  "replicas": 1,
  "selector": {
   "matchLabels": {
    "app": "r11-13"
   }
  },
  "template": {
   "metadata": {
    "labels": {
     "app": "r11-13"
    }
   },
   "spec": {
    "terminationGracePeriodSeconds": 1,
    "containers": [
     {
      "name": "app",
      "image": "lab.local/busybox:1",
      "command": [
       "sh",
       "-c",
       "log() { echo \"$(date -u +%FT%TZ) $*\"; }\nmkdir -p /tmp/www/cgi-bin\necho ok > /tmp/www/healthz\nlog \"INFO listening on :8080\"\nexec httpd -f -p 8080 -h /tmp/www\n"
      ],
      "ports": [
       {
        "containerPort": 8080
       }
      ],
      "resources": {
       "requests": {
        "cpu": "5m",
        "memory": "8Mi"
       }
      },
      "readinessProbe": {
       "httpGet": {
        "path": "/healthz",
        "port": 8080
       },
       "periodSeconds": 5,
       "timeoutSeconds": 3,
       "failureThreshold": 2
      },
      "volumeMounts": [
       {
        "name": "tmp",
        "mountPath": "/tmp"
       },
       {
        "name": "data",
        "mountPath": "/data"
       }
      ]
     }
    ],
    "volumes": [
     {
      "name": "tmp",
      "emptyDir": {}
     },
     {
      "name": "data",
      "persistentVolumeClaim": {
       "claimName": "r11-13-data"
      }
     }
    ]
   }
  }
 }
}
---
{
 "apiVersion": "apps/v1",
 "kind": "Deployment",
 "metadata": {
  "name": "r11-14"
 },
 "spec": {
  "replicas": 1,
  "selector": {
   "matchLabels": {
    "app": "r11-14"
   }
  },
  "template": {
   "metadata": {
    "labels": {
     "app": "r11-14"
    }
   },
   "spec": {
    "terminationGracePeriodSeconds": 1,
    "containers": [
     {
      "name": "app",
      "image": "lab.local/busybox:1",
      "command": [
       "sh",
       "-c",
       "log() { echo \"$(date -u +%FT%TZ) $*\"; }\nmkdir -p /tmp/www/cgi-bin\necho ok > /tmp/www/healthz\nlog \"INFO listening on :8080\"\nexec httpd -f -p 8080 -h /tmp/www\n"
      ],
      "ports": [
       {
        "containerPort": 9000
       }
      ],
      "resources": {
       "requests": {
        "cpu": "5m",
        "memory": "8Mi"
       }
      },
      "readinessProbe": {
       "httpGet": {
        "path": "/healthz",
        "port": 8080
       },
       "periodSeconds": 5,
       "timeoutSeconds": 3,
       "failureThreshold": 2
      },
      "volumeMounts": [
       {
        "name": "tmp",
        "mountPath": "/tmp"
       }
      ]
     }
    ],
    "volumes": [
     {
      "name": "tmp",
      "emptyDir": {}
     }
    ]
   }
  }
 }
}
---
{
 "apiVersion": "apps/v1",
 "kind": "Deployment",
 "metadata": {
  "name": "r11-15-api"
 },
 "spec": {
  "replicas": 1,
  "selector": {
   "matchLabels": {
    "app": "r11-15-api"
   }
  },
  "template": {
   "metadata": {
    "labels": {
     "app": "r11-15-api"
    }
   },
   "spec": {
    "terminationGracePeriodSeconds": 1,
    "containers": [
     {
      "name": "app",
      "image": "lab.local/busybox:1",
      "command": [
       "sh",
       "-c",
       "log() { echo \"$(date -u +%FT%TZ) $*\"; }\nmkdir -p /tmp/www/cgi-bin\ncp /app/* /tmp/www/cgi-bin/\necho ok > /tmp/www/healthz\nlog \"INFO listening on :8080\"\nexec httpd -f -p 8080 -h /tmp/www\n"
      ],
      "ports": [
       {
        "containerPort": 8080
       }
      ],
      "resources": {
       "requests": {
        "cpu": "5m",
        "memory": "8Mi"
       }
      },
      "readinessProbe": {
       "httpGet": {
        "path": "/healthz",
        "port": 8080
       },
       "periodSeconds": 5,
       "timeoutSeconds": 3,
       "failureThreshold": 2
      },
      "volumeMounts": [
       {
        "name": "tmp",
        "mountPath": "/tmp"
       },
       {
        "name": "code",
        "mountPath": "/app"
       }
      ]
     }
    ],
    "volumes": [
     {
      "name": "tmp",
      "emptyDir": {}
     },
     {
      "name": "code",
      "configMap": {
       "name": "r11-15-api-app",
       "defaultMode": 493
      }
     }
    ]
   }
  }
 }
}
---
{
 "apiVersion": "apps/v1",
 "kind": "Deployment",
 "metadata": {
  "name": "r11-15"
 },
 "spec": {
  "replicas": 1,
  "selector": {
   "matchLabels": {
    "app": "r11-15"
   }
  },
  "template": {
   "metadata": {
    "labels": {
     "app": "r11-15"
    }
   },
   "spec": {
    "terminationGracePeriodSeconds": 1,
    "containers": [
     {
      "name": "app",
      "image": "lab.local/busybox:1",
      "command": [
       "sh",
       "-c",
       "log() { echo \"$(date -u +%FT%TZ) $*\"; }\nmkdir -p /tmp/www/cgi-bin\nhttpd -p 8080 -h /tmp/www\nlog \"INFO listening on :8080\"\nwhile :; do\n  if out=$(timeout 3 wget -q -O - \"$UPSTREAM_URL\" 2>&1); then\n    echo ok > /tmp/www/healthz; log \"INFO checkout ok\"\n  else\n    rm -f /tmp/www/healthz; log \"ERROR checkout failed: ${out:-request timed out}\"\n  fi\n  sleep 5\ndone 2>/dev/null\n"
      ],
      "ports": [
       {
        "containerPort": 8080
       }
      ],
      "resources": {
       "requests": {
        "cpu": "5m",
        "memory": "8Mi"
       }
      },
      "readinessProbe": {
       "httpGet": {
        "path": "/healthz",
        "port": 8080
       },
       "periodSeconds": 5,
       "timeoutSeconds": 3,
       "failureThreshold": 2
      },
      "volumeMounts": [
       {
        "name": "tmp",
        "mountPath": "/tmp"
       }
      ],
      "env": [
       {
        "name": "UPSTREAM_URL",
        "value": "http://$(R11_15_API_SERVICE_HOST):8080/cgi-bin/checkout?currency=EUR&amount=1999"
       }
      ]
     }
    ],
    "volumes": [
     {
      "name": "tmp",
      "emptyDir": {}
     }
    ]
   }
  }
 }
}
---
{
 "apiVersion": "apps/v1",
 "kind": "Deployment",
 "metadata": {
  "name": "r11-16"
 },
 "spec": {
  "replicas": 1,
  "selector": {
   "matchLabels": {
    "app": "r11-16"
   }
  },
  "template": {
   "metadata": {
    "labels": {
     "app": "r11-16"
    }
   },
   "spec": {
    "terminationGracePeriodSeconds": 1,
    "containers": [
     {
      "name": "app",
      "image": "lab.local/busybox:1",
      "command": [
       "sh",
       "-c",
       "log() { echo \"$(date -u +%FT%TZ) $*\"; }\nmkdir -p /tmp/www/cgi-bin\necho ok > /tmp/www/healthz\nlog \"INFO listening on :8080\"\nexec httpd -f -p 8080 -h /tmp/www\n"
      ],
      "ports": [
       {
        "containerPort": 8080
       }
      ],
      "resources": {
       "requests": {
        "cpu": "5m",
        "memory": "8Mi"
       }
      },
      "readinessProbe": {
       "httpGet": {
        "path": "/healthz",
        "port": 8080
       },
       "periodSeconds": 5,
       "timeoutSeconds": 3,
       "failureThreshold": 2
      },
      "volumeMounts": [
       {
        "name": "tmp",
        "mountPath": "/tmp"
       }
      ]
     }
    ],
    "volumes": [
     {
      "name": "tmp",
      "emptyDir": {}
     }
    ],
    "affinity": {
     "nodeAffinity": {
      "requiredDuringSchedulingIgnoredDuringExecution": {
       "nodeSelectorTerms": [
        {
         "matchExpressions": [
          {
           "key": "topology.kubernetes.io/zone",
           "operator": "In",
           "values": [
            "eu-west-1c"
           ]
          }
         ]
        }
       ]
      }
     }
    }
   }
  }
 }
}
---
{
 "apiVersion": "apps/v1",
 "kind": "Deployment",
 "metadata": {
  "name": "r11-17-api"
 },
 "spec": {
  "replicas": 1,
  "selector": {
   "matchLabels": {
    "app": "r11-17-api"
   }
  },
  "template": {
   "metadata": {
    "labels": {
     "app": "r11-17-api"
    }
   },
   "spec": {
    "terminationGracePeriodSeconds": 1,
    "containers": [
     {
      "name": "app",
      "image": "lab.local/busybox:1",
      "command": [
       "sh",
       "-c",
       "log() { echo \"$(date -u +%FT%TZ) $*\"; }\nmkdir -p /tmp/www/cgi-bin\ncp /app/* /tmp/www/cgi-bin/\necho ok > /tmp/www/healthz\nlog \"INFO listening on :8080\"\nexec httpd -f -p 8080 -h /tmp/www\n"
      ],
      "ports": [
       {
        "containerPort": 8080
       }
      ],
      "resources": {
       "requests": {
        "cpu": "5m",
        "memory": "8Mi"
       },
       "limits": {
        "cpu": "50m",
        "memory": "96Mi"
       }
      },
      "volumeMounts": [
       {
        "name": "tmp",
        "mountPath": "/tmp"
       },
       {
        "name": "code",
        "mountPath": "/app"
       }
      ]
     }
    ],
    "volumes": [
     {
      "name": "tmp",
      "emptyDir": {}
     },
     {
      "name": "code",
      "configMap": {
       "name": "r11-17-api-app",
       "defaultMode": 493
      }
     }
    ]
   }
  }
 }
}
---
{
 "apiVersion": "apps/v1",
 "kind": "Deployment",
 "metadata": {
  "name": "r11-17"
 },
 "spec": {
  "replicas": 1,
  "selector": {
   "matchLabels": {
    "app": "r11-17"
   }
  },
  "template": {
   "metadata": {
    "labels": {
     "app": "r11-17"
    }
   },
   "spec": {
    "terminationGracePeriodSeconds": 1,
    "containers": [
     {
      "name": "app",
      "image": "lab.local/busybox:1",
      "command": [
       "sh",
       "-c",
       "log() { echo \"$(date -u +%FT%TZ) $*\"; }\nmkdir -p /tmp/www/cgi-bin\nhttpd -p 8080 -h /tmp/www\nlog \"INFO listening on :8080\"\nwhile :; do\n  if out=$(timeout 3 wget -q -O - \"$UPSTREAM_URL\" 2>&1); then\n    echo ok > /tmp/www/healthz; log \"INFO ranking ok\"\n  else\n    rm -f /tmp/www/healthz; log \"ERROR ranking failed: ${out:-request timed out}\"\n  fi\n  sleep 5\ndone 2>/dev/null\n"
      ],
      "ports": [
       {
        "containerPort": 8080
       }
      ],
      "resources": {
       "requests": {
        "cpu": "5m",
        "memory": "8Mi"
       }
      },
      "readinessProbe": {
       "httpGet": {
        "path": "/healthz",
        "port": 8080
       },
       "periodSeconds": 5,
       "timeoutSeconds": 3,
       "failureThreshold": 2
      },
      "volumeMounts": [
       {
        "name": "tmp",
        "mountPath": "/tmp"
       }
      ],
      "env": [
       {
        "name": "UPSTREAM_URL",
        "value": "http://$(R11_17_API_SERVICE_HOST):8080/cgi-bin/rank"
       }
      ]
     }
    ],
    "volumes": [
     {
      "name": "tmp",
      "emptyDir": {}
     }
    ]
   }
  }
 }
}
---
{
 "apiVersion": "apps/v1",
 "kind": "Deployment",
 "metadata": {
  "name": "r11-18"
 },
 "spec": {
  "replicas": 1,
  "selector": {
   "matchLabels": {
    "app": "r11-18"
   }
  },
  "template": {
   "metadata": {
    "labels": {
     "app": "r11-18"
    }
   },
   "spec": {
    "terminationGracePeriodSeconds": 1,
    "containers": [
     {
      "name": "app",
      "image": "lab.local/busybox:1",
      "command": [
       "sh",
       "-c",
       "log() { echo \"$(date -u +%FT%TZ) $*\"; }\nmkdir -p /tmp/www/cgi-bin\nlog \"INFO warming cache\"\nsleep 20\necho ok > /tmp/www/healthz\nlog \"INFO listening on :8080\"\nexec httpd -f -p 8080 -h /tmp/www\n"
      ],
      "ports": [
       {
        "containerPort": 8080
       }
      ],
      "resources": {
       "requests": {
        "cpu": "5m",
        "memory": "8Mi"
       }
      },
      "readinessProbe": {
       "httpGet": {
        "path": "/healthz",
        "port": 8080
       },
       "periodSeconds": 5,
       "timeoutSeconds": 3,
       "failureThreshold": 2
      },
      "volumeMounts": [
       {
        "name": "tmp",
        "mountPath": "/tmp"
       }
      ],
      "startupProbe": {
       "httpGet": {
        "path": "/healthz",
        "port": 8080
       },
       "periodSeconds": 5,
       "timeoutSeconds": 3,
       "failureThreshold": 30
      },
      "livenessProbe": {
       "httpGet": {
        "path": "/healthz",
        "port": 8080
       },
       "periodSeconds": 5,
       "timeoutSeconds": 3,
       "failureThreshold": 6
      }
     }
    ],
    "volumes": [
     {
      "name": "tmp",
      "emptyDir": {}
     }
    ]
   }
  }
 }
}
---
{
 "apiVersion": "apps/v1",
 "kind": "Deployment",
 "metadata": {
  "name": "r11-19"
 },
 "spec": {
  "replicas": 1,
  "selector": {
   "matchLabels": {
    "app": "r11-19"
   }
  },
  "template": {
   "metadata": {
    "labels": {
     "app": "r11-19"
    }
   },
   "spec": {
    "terminationGracePeriodSeconds": 1,
    "containers": [
     {
      "name": "app",
      "image": "lab.local/busybox:1",
      "command": [
       "sh",
       "-c",
       "log() { echo \"$(date -u +%FT%TZ) $*\"; }\nmkdir -p /tmp/www/cgi-bin\nlog \"INFO loading search index\"\nfor s in 1 2 3 4 5 6 7 8 9; do sleep 5; log \"INFO loaded segment $s/9\"; done\necho ok > /tmp/www/healthz\nlog \"INFO listening on :8080\"\nexec httpd -f -p 8080 -h /tmp/www\n"
      ],
      "ports": [
       {
        "containerPort": 8080
       }
      ],
      "resources": {
       "requests": {
        "cpu": "5m",
        "memory": "8Mi"
       }
      },
      "readinessProbe": {
       "httpGet": {
        "path": "/healthz",
        "port": 8080
       },
       "periodSeconds": 5,
       "timeoutSeconds": 3,
       "failureThreshold": 2
      },
      "volumeMounts": [
       {
        "name": "tmp",
        "mountPath": "/tmp"
       }
      ],
      "livenessProbe": {
       "httpGet": {
        "path": "/healthz",
        "port": 8080
       },
       "periodSeconds": 5,
       "timeoutSeconds": 3,
       "failureThreshold": 2,
       "initialDelaySeconds": 3
      }
     }
    ],
    "volumes": [
     {
      "name": "tmp",
      "emptyDir": {}
     }
    ]
   }
  }
 }
}
---
{
 "apiVersion": "apps/v1",
 "kind": "Deployment",
 "metadata": {
  "name": "r11-20"
 },
 "spec": {
  "replicas": 1,
  "selector": {
   "matchLabels": {
    "app": "r11-20"
   }
  },
  "template": {
   "metadata": {
    "labels": {
     "app": "r11-20"
    }
   },
   "spec": {
    "terminationGracePeriodSeconds": 1,
    "containers": [
     {
      "name": "app",
      "image": "lab.local/busybox:1",
      "command": [
       "sh",
       "-c",
       "log() { echo \"$(date -u +%FT%TZ) $*\"; }\nmkdir -p /tmp/www/cgi-bin\necho ok > /tmp/www/healthz\nlog \"INFO listening on :8080\"\nexec httpd -f -p 8080 -h /tmp/www\n"
      ],
      "ports": [
       {
        "containerPort": 8080
       }
      ],
      "resources": {
       "requests": {
        "cpu": "5m",
        "memory": "8Mi"
       }
      },
      "readinessProbe": {
       "httpGet": {
        "path": "/healthz",
        "port": 8080
       },
       "periodSeconds": 5,
       "timeoutSeconds": 3,
       "failureThreshold": 2
      },
      "volumeMounts": [
       {
        "name": "tmp",
        "mountPath": "/tmp"
       }
      ]
     }
    ],
    "volumes": [
     {
      "name": "tmp",
      "emptyDir": {}
     }
    ],
    "priorityClassName": "r11-20",
    "affinity": {
     "nodeAffinity": {
      "preferredDuringSchedulingIgnoredDuringExecution": [
       {
        "weight": 50,
        "preference": {
         "matchExpressions": [
          {
           "key": "pool",
           "operator": "In",
           "values": [
            "spot"
           ]
          }
         ]
        }
       }
      ]
     }
    }
   }
  },
  "strategy": {
   "type": "Recreate"
  }
 }
}
---
{
 "apiVersion": "apps/v1",
 "kind": "Deployment",
 "metadata": {
  "name": "r11-21"
 },
 "spec": {
  "replicas": 1,
  "selector": {
   "matchLabels": {
    "app": "r11-21"
   }
  },
  "template": {
   "metadata": {
    "labels": {
     "app": "r11-21"
    }
   },
   "spec": {
    "terminationGracePeriodSeconds": 1,
    "containers": [
     {
      "name": "app",
      "image": "lab.local/busybox:1",
      "command": [
       "sh",
       "-c",
       "log() { echo \"$(date -u +%FT%TZ) $*\"; }\nmkdir -p /tmp/www/cgi-bin\necho ok > /tmp/www/healthz\nlog \"INFO listening on :8080\"\nexec httpd -f -p 8080 -h /tmp/www\n"
      ],
      "ports": [
       {
        "containerPort": 8080
       }
      ],
      "resources": {
       "requests": {
        "cpu": "5m",
        "memory": "8Mi"
       }
      },
      "readinessProbe": {
       "httpGet": {
        "path": "/healthz",
        "port": 8080
       },
       "periodSeconds": 5,
       "timeoutSeconds": 3,
       "failureThreshold": 2
      },
      "volumeMounts": [
       {
        "name": "tmp",
        "mountPath": "/tmp"
       }
      ],
      "livenessProbe": {
       "httpGet": {
        "path": "/healthz",
        "port": 8080,
        "scheme": "HTTPS"
       },
       "periodSeconds": 5,
       "timeoutSeconds": 3,
       "failureThreshold": 2
      }
     }
    ],
    "volumes": [
     {
      "name": "tmp",
      "emptyDir": {}
     }
    ]
   }
  }
 }
}
---
{
 "apiVersion": "apps/v1",
 "kind": "Deployment",
 "metadata": {
  "name": "r11-22"
 },
 "spec": {
  "replicas": 2,
  "selector": {
   "matchLabels": {
    "app": "r11-22"
   }
  },
  "template": {
   "metadata": {
    "labels": {
     "app": "r11-22"
    }
   },
   "spec": {
    "terminationGracePeriodSeconds": 1,
    "containers": [
     {
      "name": "app",
      "image": "lab.local/busybox:1",
      "command": [
       "sh",
       "-c",
       "log() { echo \"$(date -u +%FT%TZ) $*\"; }\nmkdir -p /tmp/www/cgi-bin\necho ok > /tmp/www/healthz\nlog \"INFO listening on :8080\"\nexec httpd -f -p 8080 -h /tmp/www\n"
      ],
      "ports": [
       {
        "containerPort": 8080
       }
      ],
      "resources": {
       "requests": {
        "cpu": "5m",
        "memory": "8Mi"
       }
      },
      "readinessProbe": {
       "httpGet": {
        "path": "/healthz",
        "port": 8080
       },
       "periodSeconds": 5,
       "timeoutSeconds": 3,
       "failureThreshold": 2
      },
      "volumeMounts": [
       {
        "name": "tmp",
        "mountPath": "/tmp"
       }
      ]
     }
    ],
    "volumes": [
     {
      "name": "tmp",
      "emptyDir": {}
     }
    ]
   }
  },
  "strategy": {
   "type": "RollingUpdate",
   "rollingUpdate": {
    "maxUnavailable": "100%",
    "maxSurge": 0
   }
  }
 }
}
---
{
 "apiVersion": "apps/v1",
 "kind": "Deployment",
 "metadata": {
  "name": "r11-23"
 },
 "spec": {
  "replicas": 1,
  "selector": {
   "matchLabels": {
    "app": "r11-23"
   }
  },
  "template": {
   "metadata": {
    "labels": {
     "app": "r11-23"
    }
   },
   "spec": {
    "terminationGracePeriodSeconds": 1,
    "containers": [
     {
      "name": "app",
      "image": "lab.local/busybox:1",
      "command": [
       "sh",
       "-c",
       "log() { echo \"$(date -u +%FT%TZ) $*\"; }\nmkdir -p /tmp/www/cgi-bin\necho ok > /tmp/www/healthz\nlog \"INFO listening on :8080\"\nexec httpd -f -p 8080 -h /tmp/www\n"
      ],
      "ports": [
       {
        "containerPort": 8080
       }
      ],
      "resources": {
       "requests": {
        "cpu": "5m",
        "memory": "8Mi"
       }
      },
      "readinessProbe": {
       "httpGet": {
        "path": "/healthz",
        "port": 8080
       },
       "periodSeconds": 5,
       "timeoutSeconds": 3,
       "failureThreshold": 2
      },
      "volumeMounts": [
       {
        "name": "tmp",
        "mountPath": "/tmp"
       }
      ]
     }
    ],
    "volumes": [
     {
      "name": "tmp",
      "emptyDir": {}
     }
    ],
    "serviceAccountName": "r11-23-runner"
   }
  }
 }
}
---
{
 "apiVersion": "apps/v1",
 "kind": "Deployment",
 "metadata": {
  "name": "r11-24"
 },
 "spec": {
  "replicas": 3,
  "selector": {
   "matchLabels": {
    "app": "r11-24"
   }
  },
  "template": {
   "metadata": {
    "labels": {
     "app": "r11-24"
    }
   },
   "spec": {
    "terminationGracePeriodSeconds": 1,
    "containers": [
     {
      "name": "app",
      "image": "lab.local/busybox:1",
      "command": [
       "sh",
       "-c",
       "log() { echo \"$(date -u +%FT%TZ) $*\"; }\nmkdir -p /tmp/www/cgi-bin\necho ok > /tmp/www/healthz\nlog \"INFO listening on :8080\"\nexec httpd -f -p 8080 -h /tmp/www\n"
      ],
      "ports": [
       {
        "containerPort": 8080
       }
      ],
      "resources": {
       "requests": {
        "cpu": "5m",
        "memory": "8Mi"
       }
      },
      "readinessProbe": {
       "httpGet": {
        "path": "/healthz",
        "port": 8080
       },
       "periodSeconds": 5,
       "timeoutSeconds": 3,
       "failureThreshold": 2
      },
      "volumeMounts": [
       {
        "name": "tmp",
        "mountPath": "/tmp"
       }
      ]
     }
    ],
    "volumes": [
     {
      "name": "tmp",
      "emptyDir": {}
     }
    ],
    "priorityClassName": "r11-24"
   }
  }
 }
}
---
{
 "apiVersion": "apps/v1",
 "kind": "Deployment",
 "metadata": {
  "name": "r11-25-db"
 },
 "spec": {
  "replicas": 1,
  "selector": {
   "matchLabels": {
    "app": "r11-25-db"
   }
  },
  "template": {
   "metadata": {
    "labels": {
     "app": "r11-25-db"
    }
   },
   "spec": {
    "terminationGracePeriodSeconds": 1,
    "containers": [
     {
      "name": "app",
      "image": "lab.local/busybox:1",
      "command": [
       "sh",
       "-c",
       "log() { echo \"$(date -u +%FT%TZ) $*\"; }\nmkdir -p /tmp/www/cgi-bin\necho ok > /tmp/www/healthz\nlog \"INFO listening on :8080\"\nexec httpd -f -p 8080 -h /tmp/www\n"
      ],
      "ports": [
       {
        "containerPort": 8080
       }
      ],
      "resources": {
       "requests": {
        "cpu": "5m",
        "memory": "8Mi"
       }
      },
      "readinessProbe": {
       "httpGet": {
        "path": "/healthz",
        "port": 8080
       },
       "periodSeconds": 5,
       "timeoutSeconds": 3,
       "failureThreshold": 2
      },
      "volumeMounts": [
       {
        "name": "tmp",
        "mountPath": "/tmp"
       }
      ]
     }
    ],
    "volumes": [
     {
      "name": "tmp",
      "emptyDir": {}
     }
    ],
    "nodeSelector": {
     "disktype": "nvme"
    }
   }
  }
 }
}
---
{
 "apiVersion": "apps/v1",
 "kind": "Deployment",
 "metadata": {
  "name": "r11-25"
 },
 "spec": {
  "replicas": 1,
  "selector": {
   "matchLabels": {
    "app": "r11-25"
   }
  },
  "template": {
   "metadata": {
    "labels": {
     "app": "r11-25"
    }
   },
   "spec": {
    "terminationGracePeriodSeconds": 1,
    "containers": [
     {
      "name": "app",
      "image": "lab.local/busybox:1",
      "command": [
       "sh",
       "-c",
       "log() { echo \"$(date -u +%FT%TZ) $*\"; }\nmkdir -p /tmp/www/cgi-bin\nhttpd -p 8080 -h /tmp/www\nlog \"INFO listening on :8080\"\nwhile :; do\n  if out=$(timeout 3 wget -q -O - \"$UPSTREAM_URL\" 2>&1); then\n    echo ok > /tmp/www/healthz; log \"INFO session lookup ok\"\n  else\n    rm -f /tmp/www/healthz; log \"ERROR session lookup failed: ${out:-request timed out}\"\n  fi\n  sleep 5\ndone 2>/dev/null\n"
      ],
      "ports": [
       {
        "containerPort": 8080
       }
      ],
      "resources": {
       "requests": {
        "cpu": "5m",
        "memory": "8Mi"
       }
      },
      "readinessProbe": {
       "httpGet": {
        "path": "/healthz",
        "port": 8080
       },
       "periodSeconds": 5,
       "timeoutSeconds": 3,
       "failureThreshold": 2
      },
      "volumeMounts": [
       {
        "name": "tmp",
        "mountPath": "/tmp"
       }
      ],
      "env": [
       {
        "name": "UPSTREAM_URL",
        "value": "http://$(R11_25_DB_SERVICE_HOST):8080/healthz"
       }
      ]
     }
    ],
    "volumes": [
     {
      "name": "tmp",
      "emptyDir": {}
     }
    ]
   }
  }
 }
}
