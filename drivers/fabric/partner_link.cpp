#include "drivers/fabric/partner_link.h"
